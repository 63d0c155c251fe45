"""Build hook: generates the protobuf modules that the wheel ships."""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GeneratedFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, "src")
        protos = sorted(str(path) for path in source.rglob("*.proto"))
        outputs = [f"--python_out={source}", f"--pyi_out={source}"]
        if protoc.main(["protoc", f"--proto_path={source}", *outputs, *protos]):
            raise RuntimeError("protoc could not compile the .proto files")
        build_data["artifacts"] += ["*_pb2.py", "*_pb2.pyi"]
