"""Build hook: generates the protobuf modules and compiles the shim that the wheel ships."""

import os
import platform
import shlex
import subprocess
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHIM = "src/verbena/bin/verbena-shim"


class GeneratedFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._generate_protobuf()
        build_data["artifacts"] += ["*_pb2.py", "*_pb2.pyi"]
        if self._compile_shim():
            build_data["artifacts"].append(f"/{SHIM}")
            # Being static, it runs under any C library.
            machine = platform.machine()
            build_data["tag"] = f"py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}"
            build_data["pure_python"] = False

    def _generate_protobuf(self) -> None:
        source = Path(self.root, "src")
        protos = sorted(str(path) for path in source.rglob("*.proto"))
        outputs = [f"--python_out={source}", f"--pyi_out={source}"]
        if protoc.main(["protoc", f"--proto_path={source}", *outputs, *protos]):
            raise RuntimeError("protoc could not compile the .proto files")

    def _compile_shim(self) -> bool:
        """Only a node needs the shim, so a machine that cannot build it still gets the rest."""
        shim = Path(self.root, SHIM)
        shim.parent.mkdir(exist_ok=True)
        shim.unlink(missing_ok=True)
        sources = sorted(str(path) for path in Path(self.root, "shim").glob("*.c"))
        compiler = shlex.split(os.environ.get("CC", "cc"))
        flags = ["-std=c11", "-Os", "-static", "-s", "-fstack-protector-strong"]
        try:
            subprocess.run([*compiler, *flags, "-o", shim, *sources], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Building without the shim, which nodes need: {error}")
            return False
        return True
