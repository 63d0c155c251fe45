import time

from verbena.grants.holds import Hold, Holds
from verbena.kubelet.assignments import Assignments, Key

VF = Key("example.com/a", "0000:2a:00.2")
LISTED = Hold(*VF, "default/job", "u1", listed_by="first")


def tell(holds, listed, recorded, *, kubelet="first", running=(), later=0):
    asked_at = time.monotonic() + later
    seen = Assignments(listed=listed, recorded=recorded, kubelet=kubelet, asked_at=asked_at)
    holds.update(seen, holds.in_doubt(seen) & set(running))
    return holds.get(*VF)


def test_an_allocation_is_held_until_kubelet_could_have_listed_it():
    holds = Holds()
    holds.take(*VF)
    assert tell(holds, {}, {})
    assert tell(holds, None, {}, later=3600)
    assert tell(holds, {}, {}, later=3600) is None


def test_an_answer_from_before_the_allocation_does_not_name_its_holder():
    holds = Holds([LISTED])
    holds.take(*VF)
    assert tell(holds, {VF: "default/job"}, {VF: "u1"}, later=-1) == Hold(*VF)


def test_a_restarted_kubelet_that_lists_nothing_yet_has_forgotten_nothing():
    assert tell(Holds([LISTED]), {}, {VF: "u1"}, kubelet="second", running=["u1"]) == LISTED


def test_a_pod_that_drops_off_the_list_is_forgotten_while_it_runs():
    holds = Holds([LISTED])
    assert tell(holds, {}, {VF: "u1"}, running=["u1"]).forgotten
    assert tell(holds, {}, {VF: "u1"}, kubelet="second", running=["u1"]).forgotten
    assert tell(holds, {}, {VF: "u1"}) is None
    assert tell(holds, {}, {VF: "u1"}) is None, "the checkpoint lags, and must not revive it"


def test_an_init_containers_device_is_held_although_never_listed():
    holds = Holds()
    for _ in range(2):
        assert tell(holds, {}, {VF: "u1"}, running=["u1"], later=60) == Hold(*VF, uid="u1")
    assert tell(holds, {}, {}, later=60) is None


def test_the_same_answer_again_is_no_news_until_a_device_is_allocated():
    holds = Holds()

    def update():
        asked_at = time.monotonic() + 60
        return holds.update(
            Assignments(listed={}, recorded={}, kubelet="a", asked_at=asked_at), set()
        )

    assert [update() for _ in range(3)] == [True, False, False]
    holds.take(*VF)
    assert update() and holds.get(*VF) is None
