import complexmcp
from complexmcp import authoring


def exported(module):
    assert all(hasattr(module, name) for name in module.__all__)
    return set(module.__all__)


def test_the_package_exports_exactly_its_contract():
    assert exported(complexmcp) == {
        *("run", "arun", "make_task", "sweep", "load", "replay", "regrade", "shrink", "pass_hat_k"),
        *("AgentUnderTest", "DynamicToolRegistry", "ToolSpec", "ToolResult", "TaskSolution"),
        *("Scenario", "Task", "Episode", "Results"),
        *("SimServer", "tool"),
        *("ScenarioError", "InfraError", "Ended", "Misconfigured", "ReplayError"),
    }


def test_authoring_exports_exactly_what_servers_and_recipes_need():
    assert exported(authoring) == {
        *("SimServer", "tool", "ToolError", "IdempotencyKey", "Slow", "Lifecycle"),
        *("Record", "incidental", "table", "Row", "Seeded", "Luck"),
        *("Page", "page", "Cursor", "Limit"),
        *("recipe", "Plan", "Ref", "derive", "prose", "template"),
        *("Phrasebook", "Subject"),
    }
