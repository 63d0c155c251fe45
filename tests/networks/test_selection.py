import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verbena.networks.selection import NETWORKS, SelectionError, parse, render


def read(text):
    return [(each.network, each.interface) for each in parse(NETWORKS, text, "team")]


@pytest.mark.parametrize(
    "text",
    [
        "a, other/b@ib7,a",
        " a ,\n other / b @ ib7 , a\n",
        '[{"name": "a"}, {"Name": "b", "namespace": "other", "interfaceRequest": "ib7"},'
        '{"name": "a"}]',
    ],
)
def test_both_forms(text):
    assert read(text) == [("team/a", "net1"), ("other/b", "ib7"), ("team/a", "net3")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a/b/c", "write 'a/b/c' as"),
        ('{"name": "a"}', "a list of objects"),
        ('[{"name": "a"},]', "not JSON"),
        ('[{"name": "a", "NAME": "b"}]', "is repeated"),
        ('[{"name": "a", "cni-arg\u017f": {}}]', "not ASCII"),
        ('[{"name": 5}]', "must be a string"),
        ('[{"name": "a", "cni-args": []}]', "must be an object"),
        ('[{"name": "a", "x": NaN}]', "not JSON"),
        ("[" * 100_000, "too deeply"),
        ("a," * 300, "over 256"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, cause):
    with pytest.raises(SelectionError, match=cause):
        read(text)


@given(st.lists(st.sampled_from([*'[]{},:/@ a"', '"name"', '"cni-args"', '[{"name":"a"', "}]"])))
def test_what_is_read_is_read_the_same_after_a_rewrite(pieces):
    text, selections = "".join(pieces), None
    with contextlib.suppress(SelectionError):
        selections = parse(NETWORKS, text, "team")
    assert selections is None or read(render(selections)) == read(text)
