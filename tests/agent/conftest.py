import pytest

from tests.agent.node import Node


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.kubelet.start()
    yield node
    node.close()
