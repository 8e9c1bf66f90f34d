import re
from pathlib import Path

import pytest

import complexmcp as cm
from complexmcp.baselines import planner
from complexmcp.tasks.catalogue import load_installed
from tests.agents import scenario

LOOK_UPS = [
    "find-file",
    "order-status",
    "return-origin",
    "ticket-carrier",
    "pull-request-sprint",
    "issue-repository",
]


@pytest.mark.parametrize("settings", ["calm", "storm"])
@pytest.mark.parametrize("task", LOOK_UPS)
def test_it_solves_the_look_up_chains(task, settings):
    vary = {"tasks": [task]}
    df = cm.sweep(settings, agents=["planner"], tools=[10, 100], seeds=range(10), vary=vary).df
    assert df["success"].all(skipna=False)
    assert not df["scripted"].any()


def test_it_declines_a_write_without_a_call():
    episode = cm.run(scenario("approve-and-merge"), agent="planner")
    assert (episode.solution.status, episode.calls) == ("blocked", [])


def test_its_source_names_no_recipe_server_or_tool():
    catalogue = load_installed()
    servers = {*catalogue.toolbox.servers} - {"user", "pager"}  # These are ordinary words there.
    names = {*catalogue.recipes, *servers, *catalogue.toolbox.tools}
    source = "".join(path.read_text() for path in Path(planner.__file__).parent.glob("*.py"))
    assert "class Planner" in source
    assert not [name for name in names if re.search(rf"\b{name}\b", source)]
