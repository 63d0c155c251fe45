"""The manual lists every code that the source can give."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAKERS = re.compile(r"Finding|_?found|_?finding|_at|_missing|_error|_warn\w*|warn|error|refuse")


def codes():
    for file in (ROOT / "src/verbena").rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text())):
            if isinstance(call, ast.Call) and MAKERS.fullmatch(
                ast.unparse(call.func).split(".")[-1]
            ):
                given = (each.value for each in call.args if isinstance(each, ast.Constant))
                # Single words are too often a key or a severity.
                yield from (c for c in given if re.fullmatch(r"[a-z]+(-[a-z]+)+", str(c)))


def test_every_code_is_documented():
    page, given = (ROOT / "docs/doctor.md").read_text(), set(codes()) - {"verbena-shim"}
    assert {"nad-missing", "no-capacity"} <= given
    assert sorted(code for code in given if f"`{code}`" not in page) == []
