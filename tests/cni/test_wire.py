import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.attach.rig import NETWORKS, request
from verbena.cni import wire
from verbena.linux.sockets import Peer

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


@given(st.dictionaries(st.text("ABC_", min_size=1), TEXT), st.binary())
def test_a_request_decodes_to_what_was_sent(environment, config):
    decoded = wire.decode(request(environment, config, "/opt/cni/bin/sriov"))
    assert decoded == wire.Call("sriov", environment, config)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, 600), st.integers(0, 3), st.binary(max_size=3))
def test_any_damaged_request_gets_a_proper_error(rig, at, removed, inserted):
    whole = rig.request("ADD", NETWORKS["sriov"])
    assert rig.send(whole[:at] + inserted + whole[at + removed :])["code"] in (1, 4, 5, 6, 7)
    assert not rig.kernel.steps


@pytest.mark.parametrize("sizes", [(wire.MAX_ENVIRONMENT + 1, 0), (0, wire.MAX_CONFIG + 1)])
def test_an_oversized_request_is_refused_by_its_header(rig, sizes):
    assert "over the limit" in rig.send(b"VRB1" + struct.pack(">II", *sizes))["msg"]


def test_another_user_is_refused(rig, monkeypatch):
    monkeypatch.setattr("verbena.linux.sockets.peer", lambda _: Peer(1, 54321))
    rig.refused(999, "only root", "ADD", NETWORKS["sriov"])
