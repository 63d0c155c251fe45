import asyncio
from types import SimpleNamespace

import pytest

from verbena.controller import lifecycle
from verbena.findings import InputError
from verbena.kube.api import ApiError


@pytest.fixture
def identity_after(monkeypatch):
    monkeypatch.setattr(lifecycle, "_RETRY_SECONDS", 0)

    def identity(*statuses):
        pending = list(statuses)

        async def get(path, shape):
            if pending:
                raise ApiError(pending.pop(0), "no")
            return SimpleNamespace(metadata=SimpleNamespace(uid="cluster"))

        return asyncio.run(lifecycle.cluster_identity(SimpleNamespace(get=get)))

    return identity


def test_an_api_server_that_is_starting_is_waited_for(identity_after):
    assert identity_after(*[0] * 30, 401, 403, 403) == "cluster"


def test_a_lasting_refusal_names_the_account(identity_after):
    with pytest.raises(InputError) as refused:
        identity_after(*[403] * 30)
    assert "service account" in refused.value.findings[0].fix
