import shutil
import socket

import pytest

from tests.inventory.tree import PF, Tree
from verbena.linux.host import Host
from verbena.linux.hostlinks import raise_link


@pytest.mark.parametrize("with_class", [True, False])
def test_in_a_plain_folder_only_the_flag_changes(tmp_path, monkeypatch, with_class):
    tree = Tree(tmp_path)
    flags = tree.netdev(tree.function(), "ib0", flags="0x001002") / "flags"
    if not with_class:
        shutil.rmtree(tree.sys / "class")
    monkeypatch.delattr(socket, "socket")
    raise_link(Host(tmp_path), "ib0")
    assert flags.read_text() == "0x1003\n"
    assert tree.device(PF).netdevs[0].up


@pytest.mark.parametrize("name", ["absent", "garbled", "../net/ib0", ""])
def test_failures_are_os_errors(tmp_path, name):
    tree = Tree(tmp_path)
    tree.netdev(tree.virtual, "ib0", flags="0x1002")
    tree.netdev(tree.virtual, "garbled", flags="up")
    with pytest.raises(OSError, match=name or "Not an interface name"):
        raise_link(Host(tmp_path), name)
