"""Every file in examples/, and the manual's links and command lines."""

import re
import shlex
from pathlib import Path

import click
import pytest

from tests.command import verbena_json
from verbena.cli import verbena as group
from verbena.demo.simulation import simulate

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
POLICY = EXAMPLES / "infiniband/pkey-policy.yaml"  # tests/fabric/test_policy.py checks it.
POOLS = EXAMPLES / "pools.yaml", EXAMPLES / "dra/config.yaml"
MANIFESTS = sorted({path for path in EXAMPLES.rglob("*") if path.is_file()} - {POLICY, *POOLS})


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    adapters = [
        {
            "address": f"0000:{bus}:00.0",
            "model": "connectx-7",
            "netdev": name,
            "link": link,
            "vfs": 2,
        }
        for bus, name, link in (("19", "rail0", "ether"), ("29", "rail1", "infiniband"))
    ]
    return simulate({"adapters": adapters}, tmp_path_factory.mktemp("host")).root


@pytest.mark.parametrize("config", POOLS, ids=lambda path: path.name)
def test_every_example_pool_takes_devices(config, host):
    found = verbena_json("pools", f"--config={config}", f"--host-root={host}")
    assert found["pools"] and found["findings"] == []


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda path: path.name)
def test_every_example_manifest_agrees_with_its_pools(manifest, host):
    pools = POOLS[manifest.parent.name == "dra"]
    findings = verbena_json("check", manifest, pools, f"--host-root={host}")["findings"]
    assert [each for each in findings if "gpu.nvidia.com" not in each["message"]] == []


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def command_lines(page):
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
        start = r"(?:^|\$ |sudo |-- |bin/)"
        for line in re.findall(
            f"{start}verbena ([^|\n]+)", block.replace("\\\n", ""), re.MULTILINE
        ):
            yield shlex.split(line, comments=True)


@pytest.mark.parametrize(
    "words", [words for page in PAGES for words in command_lines(page)], ids=" ".join
)
def test_command_lines_use_commands_flags_and_examples_that_exist(words):
    command, context = group, click.Context(group)
    while isinstance(command, click.Group) and not words[0].startswith("-"):
        _, command, words = command.resolve_command(context, words)
    command.make_parser(context).parse_args(list(words))
    assert all((ROOT / word).exists() for word in words if word.startswith(("examples/", "tests/")))
