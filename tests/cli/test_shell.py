import os

import pytest

from tests.command import verbena
from verbena import __version__


def completions(line):
    words = {"COMP_WORDS": f"verbena {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    return verbena(env=os.environ | words | {"_VERBENA_COMPLETE": "bash_complete"}).stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("dev", ["plain,devices", "plain,device-classes"]),
        ("doctor p", ["plain,pair", "plain,pod"]),
        ("agent --iso", ["plain,--isolate"]),
        ("devices -o j", ["plain,json"]),
        ("agent --config a", ["file,a"]),
        ("pools --config a", ["file,a"]),
        ("why --kubeconfig a", ["file,a"]),
        ("fit a", ["file,a"]),
        ("doctor log a", ["file,a"]),
    ],
)
def test_completion(line, expected):
    assert sorted(completions(line)) == sorted(expected)


def test_version():
    assert verbena("--version").stdout == f"verbena, version {__version__}\n"
