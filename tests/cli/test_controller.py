import os

import pytest

from lab.ports import free_port
from tests.command import verbena


@pytest.fixture
def run(tmp_path):
    def command(*arguments, **variables):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)} | variables
        result = verbena(*arguments, env=environment, cwd=tmp_path)
        assert result.returncode == 2
        return result.stderr

    return command


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"GUID_POOL_RANGE_START": "00:00:00:00:00:00:00:00"}, "GUID_POOL_RANGE_START"),
        ({"GUID_POOL_RANGE_END": "01:00:00:00:00:00:00:00"}, "ends before it starts"),
        ({"DAEMON_SM_PLUGIN": "ufm"}, "Set UFM_USERNAME"),
        ({"DAEMON_PERIODIC_UPDATE": "soon"}, "DAEMON_PERIODIC_UPDATE"),
        ({"DAEMON_SM_PLUGIN": "noop"}, "there is no kubeconfig"),
    ],
)
def test_ib_kubernetes_variables_are_read(run, variables, cause):
    assert cause in run("controller", **variables)


@pytest.mark.parametrize("text", ["", "users: [token: secret", "clusters: []\ncontexts: []", "a"])
def test_a_broken_kubeconfig_is_named_and_not_quoted(run, tmp_path, text):
    (tmp_path / "config").write_text(text)
    output = run("guids", KUBECONFIG="config")
    assert "[no-cluster] config" in output and "secret" not in output


def test_a_cluster_that_is_away_is_named(run, tmp_path):
    (tmp_path / "a").write_text("clusters: []\ncurrent-context: c\ncontexts: []")
    server = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "b").write_text(
        f"clusters: [{{name: c, cluster: {{server: '{server}'}}}}]\n"
        "contexts: [{name: c, context: {cluster: c, user: u}}]\n"
        "users: [{name: u, user: {token: t}}]"
    )
    assert f"cannot reach the API server at {server}" in run("guids", KUBECONFIG="a:missing:b")
