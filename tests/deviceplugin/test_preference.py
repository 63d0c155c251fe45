import itertools

from hypothesis import given
from hypothesis import strategies as st

from verbena.deviceplugin.preference import preferred


@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.data())
def test_it_spans_no_more_numa_nodes_than_any_other_choice(layout, data):
    numa = {f"vf{index}": node for index, node in enumerate(layout)}
    size = data.draw(st.integers(1, len(numa)))
    required = data.draw(st.lists(st.sampled_from(list(numa)), max_size=size, unique=True))

    chosen = preferred(list(numa), required, size, numa)

    assert len(set(chosen)) == len(chosen) == size
    assert set(required) <= set(chosen)
    choices = [c for c in itertools.combinations(numa, size) if set(required) <= set(c)]
    assert len({numa[d] for d in chosen}) == min(len({numa[d] for d in c}) for c in choices)


def test_the_tightest_node_is_used_first():
    numa = {"a": 0, "b": 0, "c": 0, "d": 1, "e": 1}
    assert preferred(list(numa), [], 2, numa) == ["d", "e"]


def test_devices_to_avoid_come_last():
    assert preferred(["a", "b"], [], 1, {}, {"a"}) == ["b"]
    assert preferred(["a", "b"], [], 2, {}, {"a"}) == ["b", "a"]
