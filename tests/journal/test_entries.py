import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verbena.attach.record import Attachment
from verbena.journal.entries import Entries
from verbena.journal.folder import UnreadableRecordError
from verbena.linux.vfs import Vlan

# Nodes hold records like this one across an upgrade: never edit it.
VERSION_1 = (
    b'{"version":1,"content":{"owner":{"container_id":"abc","ifname":"net1","pod":"team/a"},'
    b'"plan":{"plugin":"sriov","network":"net","device":"0000:3b:00.2","vf":{"trust":true},'
    b'"mtu":9000,"source_routing":true},'
    b'"sandbox":{"path":"/run/netns/a","identity":[4026532000,7],"visible":true},"boot_id":"b",'
    b'"original":{"driver":"mlx5_core","vf":{"vlan":{"id":5,"qos":1,"proto":33024},"rates":[1,2],'
    b'"port_guid":"ff:ff:ff:ff:ff:ff:ff:ff"},"netdev":"eth1","mac":"02:00:00:00:00:01","mtu":1500,'
    b'"up":true,"rdma":"mlx5_2"},'
    b'"ipam":{"program":"/opt/cni/bin/host-local","environment":{"A":"b"},"config":"{}"}}}\n'
    b"\nattached\n"
)


def test_a_version_1_record_opens(tmp_path):
    (tmp_path / "a").write_bytes(VERSION_1)
    record, marks = Entries(tmp_path, Attachment, 1).read("a")
    assert "attached" in marks
    assert record.name == "0000:3b:00.2--05bbdf2682aed888e4ec9779"
    assert (record.plan.vf.trust, record.plan.mtu, record.plan.source_routing) == (True, 9000, True)
    original = record.original
    assert (original.vf.vlan, original.vf.rates, original.mtu) == (Vlan(5, 1), (1, 2), 1500)
    assert (original.netdev, original.rdma, original.driver) == ("eth1", "mlx5_2", "mlx5_core")
    assert record.ipam.environment == {"A": "b"}


def test_a_later_version_is_not_guessed_at(tmp_path):
    (tmp_path / "a").write_bytes(VERSION_1.replace(b'"version":1', b'"version":2'))
    with pytest.raises(UnreadableRecordError, match="version 2"):
        Entries(tmp_path, Attachment, 1).read("a")


@given(st.text(), st.integers(1, len("\nsecond\n")))
def test_a_torn_word_is_lost_alone(content, torn):
    with tempfile.TemporaryDirectory() as folder:
        entries, path = Entries(Path(folder), str, 1), Path(folder) / "a"
        entries.create("a", content)
        entries.mark("a", "first")
        entries.mark("a", "second")
        os.truncate(path, path.stat().st_size - torn)
        assert entries.read("a")[1] - {""} == {"first"}
        entries.mark("a", "third")
        assert entries.read("a")[0] == content
        assert entries.read("a")[1] >= {"first", "third"}


def test_a_torn_record_is_unreadable(tmp_path):
    for size in range(VERSION_1.index(b"\n")):
        (tmp_path / "a").write_bytes(VERSION_1[:size])
        with pytest.raises(UnreadableRecordError):
            Entries(tmp_path, Attachment, 1).read("a")


def test_a_word_that_only_partly_fits_is_an_error(tmp_path, monkeypatch):
    entries, write = Entries(tmp_path, str, 1), os.write
    entries.create("a", "content")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:-1]))
        entries.mark("a", "attached")


def test_entries_are_private_and_half_written_ones_unlisted(tmp_path):
    entries = Entries(tmp_path / "new", str, 1)
    assert entries.names() == []
    entries.create("a", "content")
    (entries.folder / ".b.tmp").touch()
    assert entries.names() == ["a"]
    assert (entries.folder / "a").stat().st_mode & 0o777 == 0o600
