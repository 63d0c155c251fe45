import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from verbena import shim
from verbena.linux.host import Host

TARGET = "../../devices/pci0000:00/0000:00:01.0/infiniband/mlx5_0"


@pytest.fixture
def bundle():
    """On a tmpfs, which is how the hook knows a view."""
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix='a "b" <c> ') as folder:
        (Path(folder) / "rootfs/sys/class/infiniband").mkdir(parents=True)
        config = {"process": {"env": ['X={"root": ']}, "root": {"path": "rootfs"}}
        (Path(folder) / "config.json").write_text(json.dumps(config))
        yield Path(folder)


@pytest.fixture
def hook(tmp_path, bundle):
    shim.install(Host(tmp_path))

    def hook(*words, state=None):
        # Go writes "<" as an escape.
        usual = json.dumps({"annotations": {"bundle": "/"}, "bundle": str(bundle)})
        stdin = usual.replace("<", "\\u003c") if state is None else state
        command = [Host(tmp_path).path(shim.HOST_PATH), "view", *words]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    return hook


def test_it_adds_links_and_abi_versions_however_often_it_runs(hook, bundle):
    for _ in range(2):
        result = hook("infiniband", "mlx5_0", TARGET, "infiniband", "abi_version", "6")
        assert result.returncode == 0, result.stderr
    view = bundle / "rootfs/sys/class/infiniband"
    assert os.readlink(view / "mlx5_0") == TARGET
    assert (view / "abi_version").read_text() == "6\n"


def test_it_follows_no_link_in_the_container(hook, bundle):
    outside = bundle / "outside"
    outside.mkdir()
    (bundle / "rootfs/sys/class/infiniband_mad").symlink_to(outside)
    (bundle / "rootfs/sys/class/infiniband/abi_version").symlink_to(outside / "file")
    result = hook("infiniband_mad", "umad0", TARGET, "infiniband", "abi_version", "6")
    assert result.returncode == 0
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("words", "state", "cause"),
    [
        (("infiniband", "../x", TARGET), None, "not an entry"),
        (("..", "x", TARGET), None, "not an entry"),
        (("infiniband", "x"), None, "a class, a name and a value"),
        ((), '{"bundle": "/tmp', "names no bundle"),
        ((), '{"bundle": "/nowhere"}', "config.json is unreadable"),
    ],
)
def test_bad_input_fails_with_its_cause(hook, words, state, cause):
    result = hook(*words, state=state)
    assert result.returncode == 1
    assert cause in result.stderr
