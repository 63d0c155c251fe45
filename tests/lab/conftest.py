"""A cluster of the test run's own, cleared of pods after each test."""

import os
import shutil
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from lab import gates
from lab.cluster import Cluster
from lab.errors import Unavailable
from lab.processes import tail
from tests.lab.simulated import SimulatedNode

RUNNING = pytest.StashKey[Cluster]()
STARTED = pytest.StashKey[float]()


@pytest.fixture(scope="session")
def cluster(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Cluster]:
    lab = Cluster(f"test-{os.getpid()}", gates.parse_gates(os.environ.get(gates.VARIABLE, "")))
    try:
        lab.up()
    except Unavailable as reason:
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the lab, but {reason}", pytrace=False)
        pytest.skip(str(reason))
    request.config.stash[RUNNING] = lab
    try:
        yield lab
    finally:
        del request.config.stash[RUNNING]
        try:
            shutil.copytree(lab.logs, tmp_path_factory.getbasetemp() / "lab-logs")
        finally:
            lab.down()


@pytest.fixture(autouse=True)
def _reset_cluster(request: pytest.FixtureRequest) -> Iterator[None]:
    lab = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if lab:
        lab.reset()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Add to a failure the ends of the node's logs, and of what the test spawned."""
    report = yield
    started = item.stash.setdefault(STARTED, call.start)
    lab = item.config.stash.get(RUNNING, None)
    if report.failed and lab:
        daemons = {service.log for service in lab.services}
        fresh = {log for log in lab.logs.iterdir() if log.stat().st_mtime >= started}
        for log in [lab.kubelet.log, lab.containerd.log, *sorted(fresh - daemons)]:
            report.sections.append((f"End of {log.name}", tail(log)))
        report.sections.append(("Whole logs", "in lab-logs, under pytest's temporary folder"))
    return report


@pytest.fixture
def simulated(cluster: Cluster, tmp_path: Path) -> Iterator[SimulatedNode]:
    node = SimulatedNode(cluster, tmp_path)
    yield node
    node.close()
