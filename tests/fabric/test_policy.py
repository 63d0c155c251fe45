from pathlib import Path

import pytest

from verbena.fabric import policy
from verbena.findings import InputError

EXAMPLE = Path(__file__).parents[2] / "examples/infiniband/pkey-policy.yaml"


def test_the_example():
    allows = policy.load(str(EXAMPLE)).allows
    assert [p for p in range(0x200) if allows("training", p)] == [0x21, *range(0x30, 0x40)]
    assert allows("team-a", 0x100) and not allows("teams", 0x100)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("namespaces:\n  a: [0x21,\n    21]", 3, "found '21'"),
        ("namespaces:\n  a: 0x30-0x20", 2, "rising range"),
        ("namespaces:\n  a: 0x8000", 2, "found '0x8000'"),
        ("namespace: {}", 1, "one key"),
        ("namespaces: [a]", 1, "must map"),
    ],
)
def test_a_mistake_is_placed(tmp_path, text, line, cause):
    (path := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(InputError, match=cause) as refused:
        policy.load(str(path))
    assert refused.value.findings[0].place == f"{path}:{line}"
