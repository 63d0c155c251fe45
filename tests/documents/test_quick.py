"""`Reader.each_plain` must agree with `Reader.each` on any text, valid or not."""

import json
import random

import pytest
import yaml

from verbena.documents import Limits, Reader
from verbena.documents.plain import Plain, data_of
from verbena.findings import Finding, InputError

KEYS = [
    *"ab",
    "string",
    "int",
    "parameters",
    "f:spec",
    ".",
    'k:{"uid":"1"}',
    "a/b.c",
    "kind",
    "items",
]
ODD_KEYS = ["1", "y", "", "<<", "-a", "a b", "a:", "null", "\u00e9", "\u201ca\u201d", "k" * 300]
VALUES = [
    *("a", "b", "a b", "0000:18:00.1", "1", "1.5", "true", "null", "", "it's", 'a"b', "List"),
    *("a: b", "a #b", "a:", "- a", "a\nb", "a\n\n", " a\n- b\n", "word " * 30, "a\tb", "\\"),
    *("\u00e9", "\U0001f600", "a\u00a0b", 0, 7, -7, 10**25, 1.5, 1e30, True, False, None, {}, []),
]
INSERTS = [
    *" \n\t:-#,'\"[]{}|>?&*!%\\0",
    *("  ", "- ", ": ", " # c", "\n\n", "&x ", "*x", "!!str ", "!a ", "|+\n", "|2\n", "null"),
    *("\x7f", "\x85", "\u2028", "\ufeff", "\u00a0", "\u201c", "\\ud800", "NaN", "-0", "1.50", "//"),
]
LINES = [
    *("", " ", "# c", "---", "--- a", "...", "%YAML 1.1", "-", "- a", "- kind: A", "a: 1", "a:"),
    *("a: &x {b: 1}", "b: *x", "<<: *x", "<<: {a: 2}", "? a", ": b", "items:", "items: []"),
    *("kind: List", "kind: AList", 'a: "b', "a: [b", "c]", "a: |+", '"a": 1,', '"items": [],'),
]


class IndentingDumper(yaml.SafeDumper):
    """As yq writes lists"""

    def increase_indent(self, flow=False, indentless=False):
        return super().increase_indent(flow, False)


def a_value(rng, depth):
    chance = rng.random()
    if depth == 0 or chance < 0.45:
        return rng.choice(VALUES)
    if chance < 0.65:
        return [a_value(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    if chance < 0.75:
        return {rng.choice(KEYS): {"string": rng.choice(VALUES)}}
    keys = rng.sample(KEYS if rng.random() < 0.95 else ODD_KEYS, rng.randint(1, 3))
    return {key: a_value(rng, depth - 1) for key in keys}


def a_dump(rng):
    # Few parts, so that blocks repeat at other depths and under opaque keys.
    parts = [a_value(rng, 3) for _ in range(3)]
    parts.append({rng.choice(KEYS): rng.choice(parts)})
    items = [
        {"kind": "A"} | {key: rng.choice(parts) for key in rng.sample(KEYS[:-1], 2)}
        for _ in range(rng.randint(1, 4))
    ]
    if rng.random() < 0.1:
        del rng.choice(items)["kind"]
    kind = rng.choice(["List", "List", "List", "AList", "A"])
    listed = {"apiVersion": "v1", "items": items, "kind": kind, "metadata": {"a": ""}}
    if rng.random() < 0.3:
        style = {"indent": rng.choice([None, 2]), "ensure_ascii": rng.random() < 0.5}
        return "\n".join([json.dumps(listed, **style)] * rng.randint(1, 2))
    documents = rng.choice([[listed], [listed], items, [listed, items[0], listed]])
    dumper = rng.choice([yaml.CSafeDumper, yaml.CSafeDumper, IndentingDumper])
    unaliased = json.loads(json.dumps(documents))
    return yaml.dump_all(unaliased, Dumper=dumper, allow_unicode=True)


def damaged(rng, text):
    at, lines = rng.randrange(len(text) + 1), text.split("\n")
    row = rng.randrange(len(lines))
    indent = " " * (len(lines[row]) - len(lines[row].lstrip(" ")))
    replacements = [
        [],
        [lines[row]] * 2,
        [lines[row][rng.randint(1, 2) :]],
        [" " * rng.randint(1, 2) + lines[row]],
        [lines[row] + rng.choice(INSERTS)],
        [rng.choice([indent, indent[2:], ""]) + rng.choice(LINES), lines[row]],
        [indent + rng.choice(LINES), lines[row]],
    ]
    return rng.choice(
        [
            text[:at],
            text[:at] + text[at + 1 :],
            text[:at] + rng.choice(INSERTS) + text[at:],
            *("\n".join([*lines[:row], *new, *lines[row + 1 :]]) for new in replacements),
        ]
    )


def outcome(method, path, limits, last_key_wins, most):
    """All that a caller sees, if it refuses the object after `most`. `repr` tells 1 from True."""
    reader, seen = Reader(limits, last_key_wins=last_key_wins), []

    def visit(each):
        if len(seen) == most:
            raise InputError(Finding("bad-object", "error", "it", "Refused.", "None."))
        data, node = (each.data, each.node()) if isinstance(each, Plain) else (data_of(each), each)
        seen.append((repr(data), node))

    try:
        method(reader, [str(path)], visit)
    except InputError as error:
        return seen, reader.warnings, error.findings
    return seen, reader.warnings, None


@pytest.mark.parametrize("seed", range(8))
def test_the_quick_reader_agrees_with_the_careful_one(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "dump"
    for _ in range(60):
        dump = a_dump(rng)
        for faults in (0, 1, 1, 1, 2, 3):
            text = dump
            for _ in range(faults):
                text = damaged(rng, text)
            path.write_text(text)
            limits = Limits(depth=rng.choice([64, 64, rng.randint(1, 7)]), aliased=4)
            given = path, limits, rng.random() < 0.2, rng.choice([None, None, rng.randrange(3)])
            assert outcome(Reader.each_plain, *given) == outcome(Reader.each, *given), text


@pytest.mark.parametrize(
    "write",
    [
        yaml.safe_dump,
        lambda listed: yaml.dump(listed, Dumper=IndentingDumper),
        lambda listed: "# A comment\n" + yaml.safe_dump_all(listed["items"]),
        json.dumps,
        lambda listed: json.dumps(listed, indent=4),
    ],
)
def test_what_tools_write_takes_the_quick_way(tmp_path, write):
    def pod():
        fields = {"f:spec": {".": {}, 'k:{"uid":"1"}': {}}}
        metadata = {"annotations": {"a": "{}\n", "b": "word " * 30}, "managedFields": [fields]}
        return {"kind": "Pod", "metadata": metadata, "spec": {"args": ["-c", "1", "\u00e9"]}}

    path, seen = tmp_path / "dump", []
    path.write_text(write({"apiVersion": "v1", "items": [pod(), pod()], "kind": "List"}))
    Reader().each_plain([str(path)], seen.append)
    assert [type(each) for each in seen] == [Plain, Plain]
    assert [each.data for each in seen] == [pod(), pod()]
