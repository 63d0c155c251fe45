import pytest
from hypothesis import given
from hypothesis import strategies as st

from verbena.fabric.guids import GuidSet, derived_range, format_guid, parse_guid

sets = st.sets(st.integers(1, 60))


@given(sets, sets)
def test_it_behaves_as_a_set(a, b):
    left, right = GuidSet.of(a), GuidSet.of(b)
    assert list(left | right) == sorted(a | b)
    assert list(left & right) == sorted(a & b)
    assert left - right == GuidSet.of(a - b)
    assert left.size == len(a) and {n for n in range(62) if n in left} == a
    assert GuidSet.decode(left.encode()) == left


@given(sets, st.integers(0, 70), st.integers(0, 62))
def test_counting_upward_wraps_around(guids, count, start):
    order = sorted(guids, key=lambda guid: (guid < start, guid))
    assert set(GuidSet.of(guids).upward(count, start)) == set(order[:count])


@pytest.mark.parametrize("text", ["x", "1+0", "5,-3", "1+-1", "ffffffffffffffff", ","])
def test_damaged_spans_are_refused(text):
    with pytest.raises(ValueError):
        GuidSet.decode(text)


@pytest.mark.parametrize(
    "text",
    [
        "02:00:00:00:00:00:AB:01",
        " 02-00-00-00-00-00-ab-01\n",
        "0200:0000:0000:ab01",
        "0200.0000.0000.ab01",
        "0x020000000000ab01",
        "020000000000AB01",
    ],
)
def test_each_tools_spelling_is_read(text):
    assert format_guid(parse_guid(text)) == "02:00:00:00:00:00:ab:01"


@pytest.mark.parametrize("value", ["0" * 16, "f" * 16, "02:00:00:00:00:01", "", 5, None])
def test_what_no_port_may_have_is_no_guid(value):
    assert parse_guid(value) is None


def test_clusters_get_ranges_of_their_own():
    ranges = [derived_range(f"cluster-{n}") for n in range(500)]
    assert GuidSet(r.spans[0] for r in ranges).size == 500 * 2**24
    assert repr(derived_range("a")) == "02:ca:97:81:12:00:00:00 to 02:ca:97:81:12:ff:ff:ff"
