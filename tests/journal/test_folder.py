import pytest
from hypothesis import given
from hypothesis import strategies as st

from verbena.grants.holds import Hold
from verbena.grants.offers import PoolOffer
from verbena.journal.folder import Record, StateFolder, UnreadableRecordError
from verbena.linux.host import Host


def test_only_one_agent_has_the_lock(tmp_path):
    assert StateFolder(Host(tmp_path)).try_lock()
    assert not StateFolder(Host(tmp_path)).try_lock()


@given(holds=st.lists(st.builds(Hold, st.text(), st.text(), uid=st.text())), cut=st.integers(1))
def test_a_record_is_whole_or_refused(tmp_path_factory, holds, cut):
    record = Record(tmp_path_factory.getbasetemp() / "holds.json", list[Hold], 1)
    record.write(holds)
    assert record.read() == holds
    record.path.write_bytes(record.path.read_bytes()[:-cut])
    with pytest.raises(UnreadableRecordError):
        record.read()


def test_a_later_version_is_not_misread(tmp_path):
    Record(tmp_path / "r.json", list[int], 2).write([1])
    with pytest.raises(UnreadableRecordError, match="has version 2"):
        Record(tmp_path / "r.json", list[int], 1).read()


def test_version_1_opens(tmp_path):
    path = tmp_path / "r.json"
    path.write_text("""{"version": 1, "content": [{"resource": "a/b", "use_cdi": true, "devices":
        {"d": {"terms": {"rdma": true}, "grant": {"nodes": {"/x": "/y"}}, "numa_node": 1}}}]}""")
    (pool,) = Record(path, list[PoolOffer], 1).read()
    offer = pool.devices["d"]
    assert (pool.use_cdi, offer.terms.rdma, offer.numa_node) == (True, True, 1)
    assert offer.grant.nodes == {"/x": "/y"}

    path.write_text("""{"version": 1, "content": [{"resource": "a/b", "device": "d",
        "pod": "n/p", "uid": "u", "listed_by": "k", "forgotten": true}]}""")
    assert Record(path, list[Hold], 1).read() == [Hold("a/b", "d", "n/p", "u", "k", True)]
