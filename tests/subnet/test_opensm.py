import os
import shutil
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.subnet.samples import MISREAD, REFUSED, TAKEN
from verbena.subnet import SubnetError
from verbena.subnet.opensm import OpenSm
from verbena.subnet.partitions_conf import pkeys, rewritten

texts = st.lists(st.sampled_from(TAKEN)).map("\n".join)
partitions = st.dictionaries(st.integers(1, 0x7FFF), st.sets(st.integers(1, 2**64 - 2), min_size=1))


@given(texts, texts, partitions, partitions)
def test_only_the_block_changes(before, after, first, second):
    written = rewritten(before, "x", first)
    assert written.startswith(before) and set(first) <= set(pkeys(written))
    assert rewritten(written, "x", {}) == before
    if first:
        again = rewritten(written + after, "x", second)
        assert again.startswith(before) and again.endswith(after)
        assert all(f"0x{guid:016x}" in again for guids in second.values() for guid in guids)
        assert rewritten(again, "x", second) == again


@pytest.mark.parametrize(
    ("text", "cause"), (REFUSED | MISREAD).items(), ids=lambda value: value[:20]
)
def test_a_file_that_opensm_would_refuse_is_not_touched(tmp_path, text, cause):
    (file := tmp_path / "p.conf").write_text(text, newline="")
    with pytest.raises(SubnetError, match=f"p.conf is left as it is, because of line .*{cause}"):
        OpenSm(file, None, "x").write({1: [5]})
    assert file.read_bytes() == text.encode()


@pytest.mark.parametrize("lost", ["# BEGIN", "# END"])
def test_half_a_block_is_not_guessed_at(lost):
    with pytest.raises(SubnetError, match="there must be one"):
        rewritten(rewritten("a=1 : ALL;\n", "x", {2: [5]}).replace(lost, "#"), "x", {})


def test_two_clusters_share_a_file_and_the_default_partition_stays_open():
    both = rewritten(rewritten("", "x", {1: [5]}), "y", {2: [6]})
    assert pkeys(rewritten(both, "x", {})) == [0x7FFF, 2]


def test_a_linked_file_keeps_its_link_mode_and_bytes(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(original := b"# caf\xe9\na=0x21, ipoib, mtu=5 : SELF ;")
    real.chmod(0o640)
    link.symlink_to(real)
    assert OpenSm(link, None, "x").write({0x21: [5]})
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert real.read_bytes().startswith(original) and real.read_bytes().count(b"ipoib") == 1


def test_only_opensm_is_signalled(tmp_path, request):
    pid_file = tmp_path / "pid"
    opensm = OpenSm(tmp_path / "p.conf", pid_file, "x")
    pid_file.write_text(f"{os.getpid()}\n")
    with pytest.raises(SubnetError, match="no opensm runs"):
        opensm.reload()
    command = [shutil.copy("/bin/sh", tmp_path / "opensm"), "-c", "echo; read never"]
    # Under nohup, the child would inherit an ignored SIGHUP.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        # Popen can return before the kernel has given the process its new name.
        process.stdout.readline()
        pid_file.write_text(f"{process.pid}\n")
        opensm.reload()
    assert process.returncode == -signal.SIGHUP


@pytest.mark.parametrize(
    ("own", "flags"),
    [
        ("a=0x21, sl=3 : SELF ;", "indx0, sl=3, defmember"),
        ("a=0x8021,ipoib,sl = 0x3 : SELF ;", "indx0, sl=3, defmember"),
        ("a=0x21, sl=3 : SELF ; b=0x21, sl=5 : SELF ;", "indx0, sl=5, defmember"),
        ("a=0x21, sl=3 : SELF ; b=0x21 : SELF ;", "indx0, defmember"),
        ("a=0x21, sl=16 : SELF ;", "indx0, defmember"),
        ("a=0x21 :\n mgid=ff12:401b::0707,sl=1\n SELF ; b=0x22, sl=3 : SELF ;", "indx0, defmember"),
    ],
)
def test_the_administrators_service_level_is_repeated(own, flags):
    assert f"verbena_0021=0x0021, {flags}" in rewritten(own, "x", {0x21: [5]})
