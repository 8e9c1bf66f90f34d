"""What is known of the servers that the benchmarks name: which are alike, and what they need."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from complexmcp.imported.task import Benchmark, ImportedTask, Need, NeedKind

_ALIASES = {
    "arxiv-local": "arxiv",
    "google-map": "google-maps",
    "playwright-with-chunk": "playwright",
    "yahoo-finance": "yfinance",
}
_WITH_A_SERVICE = """
    airtable alchemy arxiv arxiv-latex balldontlie blender brave-search canvas
    clinicaltrialsgov-mcp-server context7 ddg-search e2b-server emails exa fetch github
    google-calendar google-cloud google-forms google-maps google-search google-sheet
    google-workspace howtocook huggingface k8s lara-translate met-museum mongodb national-parks
    notion open-library osm-mcp-server oxylabs playwright pubmed rail-12306 scholarly slack
    snowflake twelvedata wandb weather weather-data whois wikipedia woocommerce yfinance youtube
    youtube-transcript
"""
"""These only pass calls on, to the internet or to an application that runs apart from them."""


def common_name(server: str) -> str:
    """One name for servers that front the same thing. Their tools may differ."""
    name = server.lower().replace("_", "-")
    return _ALIASES.get(name, name)


def server_needs(servers: Sequence[str], keys: Mapping[str, Sequence[str]]) -> list[Need]:
    """`keys` holds, for each server, the variables from which its benchmark takes credentials."""
    fronts = _WITH_A_SERVICE.split()
    return [
        *(Need("server", name) for name in servers),
        *(Need("service", name) for name in servers if common_name(name) in fronts),
        *unset("key", (key for name in servers for key in keys.get(name, ()))),
    ]


def unset(kind: NeedKind, variables: Iterable[str]) -> list[Need]:
    return [Need(kind, name) for name in dict.fromkeys(variables) if not os.environ.get(name)]


def overlap(tasks: Iterable[ImportedTask]) -> dict[str, dict[Benchmark, int]]:
    """For each server in several benchmarks, how many tasks of each use it. Most shared first."""
    uses: defaultdict[str, Counter[Benchmark]] = defaultdict(Counter)
    for task in tasks:
        for name in {common_name(server) for server in task.servers}:
            uses[name][task.source] += 1
    ranked = sorted(uses, key=lambda name: (-len(uses[name]), name))
    return {name: dict(sorted(uses[name].items())) for name in ranked if len(uses[name]) > 1}
