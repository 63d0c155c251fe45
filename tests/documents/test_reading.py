import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from verbena.documents import Reader
from verbena.findings import InputError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("documents") / "input"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Reader().file(path)

    return read


@pytest.mark.parametrize("text", ["0000:18:00.1", "0010", "0x15B3", "1e10", "off", "12:34:56"])
def test_an_unquoted_value_keeps_its_text(read, text):
    assert read(f"key: {text}")[0].data() == {"key": text}


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbf{\r\n"a": ["x/y"]\r\n}\r\n',
        '{\n"a": ["x/y"]}'.encode("utf-16"),
        '{\n\t"a": ["x\\/y",], // why\n}',
        '{\n"a":\u00a0["x/y"]}',
        "# why\r\na:\r\n  - x/y\r\n",
        "<<: &base {}\na: [x/y]",
    ],
)
def test_files_as_people_save_them(read, content):
    (document,) = read(content)
    assert document.data() == {"a": ["x/y"]}
    assert document.key_lines["a"] == 2


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", None, "empty"),
        ('{"a": 1,\n"a": 2}', 2, "'a'"),
        ('{"a": [\n"x"\n"y"]}', 2, "comma is missing"),
        ("a: [x\n  y]", 1, "comma"),
        ('{"a": [\n"x"', 2, "ends early"),
        ("a: 1\nb: \u201cx\u201d", 2, "quotes"),
        (b"a: 1\n\x00\x01", 2, "binary"),
        ("a: &a [*a]", 1, "never ends"),
        ("a: " + "[" * 100_000, 1, "64"),
        ('{"a":' * 100_000, 1, "64"),
        (BOMB, 5, "Aliases expand"),
        ("#" * (2**20 + 1), None, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_place_and_the_cause(read, content, line, cause):
    with pytest.raises(InputError) as refusal:
        read(content)
    finding = refusal.value.findings[0]
    assert finding.file.endswith("input")
    assert finding.line == line
    assert cause in finding.message
    assert finding.fix


def test_an_embedded_document_has_the_outer_files_lines(read):
    (outer,) = read('data:\n  config: |\n    {\n      "a": 1\n    }\n')
    (inner,) = Reader().embedded(outer.entries["data"].entries["config"])
    assert inner.key_lines == {"a": 4}


def test_a_list_is_its_items(read):
    documents = read("kind: ConfigMapList\nitems: [{a: 1}]\n---\nb: 2")
    assert [d.data() for d in documents] == [{"a": 1, "kind": "ConfigMap"}, {"b": 2}]


words = st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(values)
def test_what_other_libraries_write_reads_back(read, value):
    for text in json.dumps({"k": value}), yaml.safe_dump({"k": value}, width=10**6):
        assert read(text)[0].data() == {"k": value}


@given(st.text("{}[]:,\"'\\&*!|>-# \nab1", max_size=40) | st.binary(max_size=20))
def test_any_input_is_read_or_refused(read, content):
    try:
        assert read(content)
    except InputError as refusal:
        assert all(finding.file and finding.fix for finding in refusal.findings)
