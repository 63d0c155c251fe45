import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from verbena.fabric.guids import GuidSet
from verbena.fabric.ledger import BLOCK_SECONDS, Ledger

WHOLE, NOTHING, QUARANTINE = GuidSet([(10, 18)]), GuidSet(), 100
replicas = st.sampled_from("ab")


class Lifetimes(RuleBasedStateMachine):
    """Replicas lease, issue and crash; pods appear late or never; sweeps come at any time."""

    def __init__(self):
        super().__init__()
        self.now, self.ledger = 0, Ledger(epoch="")
        self.stocks = {"a": (set(), 0), "b": (set(), 0)}
        self.admitted, self.pods, self.ended = {}, set(), {}
        self.sweep()

    def _hand_out(self, guid):
        assert guid not in self.pods and guid not in self.admitted
        assert self.now - self.ended.get(guid, -QUARANTINE) >= QUARANTINE
        self.admitted[guid] = self.now

    @rule(seconds=st.sampled_from([1, 30, 59, 61, 101]))
    def wait(self, seconds):
        self.now += seconds
        self.admitted = {g: when for g, when in self.admitted.items() if self.now - when < 60}

    @rule()
    def sweep(self):
        self.ledger = self.ledger.swept(WHOLE, GuidSet.of(self.pods), NOTHING, self.now, QUARANTINE)

    @rule(replica=replicas, more=st.integers(0, 5))
    def lease(self, replica, more):
        block = self.ledger.blocks.get(replica)
        kept = GuidSet.of(self.stocks[replica][0]) & (block.guids if block else NOTHING)
        self.ledger = self.ledger.leased(replica, kept, more, self.now)
        block = self.ledger.blocks.get(replica)
        self.stocks[replica] = set(block.guids if block else ()), self.now

    @rule(replica=replicas)
    def issue(self, replica):
        guids, renewed = self.stocks[replica]
        if guids and self.now - renewed <= BLOCK_SECONDS:
            self._hand_out(guids.pop())

    @rule(guid=st.integers(10, 17))
    def claim(self, guid):
        if guid in self.ledger.free:
            self.ledger = self.ledger.claimed(guid)
            self._hand_out(guid)

    @rule(replica=replicas, politely=st.booleans())
    def stop(self, replica, politely):
        if politely:
            self.ledger = self.ledger.returned(replica, GuidSet.of(self.stocks[replica][0]))
        self.stocks[replica] = set(), 0

    @rule()
    def create(self):
        if self.admitted:
            self.pods.add(self.admitted.popitem()[0])

    @rule()
    def delete(self):
        if self.pods:
            self.ended[self.pods.pop()] = self.now

    @invariant()
    def nothing_in_use_is_free(self):
        assert not self.ledger.free & GuidSet.of([*self.pods, *self.admitted])

    def teardown(self):
        for _ in range(4):
            self.wait(121)
            self.sweep()
        assert self.ledger.free == WHOLE - GuidSet.of(self.pods), "nothing is lost"


TestLifetimes = Lifetimes.TestCase
TestLifetimes.settings = settings(max_examples=150, stateful_step_count=60)


def test_a_returned_guid_waits_for_the_wrap_around():
    ledger = Ledger(epoch="").swept(WHOLE, NOTHING, NOTHING, 0, 1).leased("a", NOTHING, 6, 0)
    ledger = ledger.returned("a", GuidSet.of([10, 11])).leased("b", NOTHING, 3, 0)
    assert list(ledger.blocks["b"].guids) == [10, 16, 17] and ledger.cursor == 11


def test_a_wider_range_is_usable_at_once_but_a_former_one_is_not():
    ledger = Ledger(epoch="").swept(WHOLE, NOTHING, NOTHING, 0, 100)
    moved = ledger.swept(GuidSet([(30, 32)]), NOTHING, NOTHING, 1, 100)
    assert list(moved.swept(GuidSet([(10, 32)]), NOTHING, NOTHING, 2, 100).free) == [*range(18, 32)]


def test_a_ledger_of_scattered_pods_fits_in_a_config_map():
    whole, ledger = GuidSet([(1, 2**24)]), Ledger(epoch="")
    for now in range(0, 300, 100):
        used = GuidSet.of(range(1 + now, 2_000_000, 33))
        ledger = ledger.swept(whole, used, NOTHING, now, 100)
        assert len(msgspec.json.encode(ledger, enc_hook=GuidSet.encode)) < 2**19
