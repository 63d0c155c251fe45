import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from verbena.demo.simulation import simulate

ROOT = Path(__file__).parents[2]


def build(tmp_path, compiler):
    """From a copy, since a build rewrites the shim that other tests run."""
    source = tmp_path / "source"
    for name in ("src", "shim"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    command = [Path(sys.executable).with_name("uv"), "build", "--quiet", "--python", sys.executable]
    subprocess.run(command, cwd=source, env=os.environ | {"CC": compiler}, check=True)
    (wheel,) = (source / "dist").glob("*.whl")
    return wheel


def test_the_wheel_has_a_static_executable_shim(tmp_path):
    wheel = build(tmp_path, os.environ.get("CC", "cc"))
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert archive.getinfo("verbena/bin/verbena-shim").external_attr >> 16 & 0o111
        assert b"/ld-linux" not in archive.read("verbena/bin/verbena-shim")[:4096]


def test_without_a_compiler_only_the_shim_is_missing(tmp_path):
    wheel = build(tmp_path, "no-such-compiler")
    assert wheel.name.endswith("py3-none-any.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    simulate("four-hca", tmp_path / "host")
    (tmp_path / "c.yaml").write_text("configList: [{resourceName: a, devices: ibs1}]")

    def verbena(*arguments):
        command = [sys.executable, "-m", "verbena", *arguments]
        env = os.environ | {"PYTHONPATH": "site"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert (
        "takes     0000:30:00.0" in verbena("pools", "--host-root=host", "--config=c.yaml").stdout
    )
    assert "isolation needs the shim" in verbena("demo").stdout
    refused = verbena("agent", "--host-root=host", "--config=c.yaml", "--use-cdi", "--isolate")
    assert refused.returncode == 2
    assert "C compiler" in refused.stderr
