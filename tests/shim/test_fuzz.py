import shutil
import subprocess
from pathlib import Path

import pytest

SHIM = Path(__file__).parents[2] / "shim"
SANITIZED = ["cc", "-std=c11", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def test_the_parsers_survive_damaged_input_under_the_sanitizers(tmp_path):
    program = tmp_path / "fuzz"
    probe = [*SANITIZED, "-o", program, "-xc", "-"]
    if not shutil.which("cc") or subprocess.run(probe, input=b"int main(void){}").returncode:
        pytest.skip("needs a C compiler with AddressSanitizer")
    sources = [
        Path(__file__).with_name("fuzz.c"),
        *(SHIM / f"{n}.c" for n in ("json", "agent", "io")),
    ]
    subprocess.run([*SANITIZED, "-I", SHIM, "-o", program, *sources], check=True)
    result = subprocess.run([program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
