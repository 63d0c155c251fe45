import pytest

from tests.apiserver import ApiServer
from tests.status.cluster import Cluster
from verbena.kube.objects import DEPLOYMENT


@pytest.fixture
def cluster(tmp_path):
    with ApiServer(more_kinds=[DEPLOYMENT]) as server, Cluster(server, tmp_path) as cluster:
        yield cluster
