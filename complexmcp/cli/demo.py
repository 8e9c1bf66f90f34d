"""`complexmcp demo`."""

from complexmcp.api.sweeping import sweep
from complexmcp.baselines import BASELINES
from complexmcp.cli.options import JsonFlag, SetOption, assignment, setup_from
from complexmcp.cli.report import DEFAULT_FILE, write_and_tell
from complexmcp.cli.summary_table import show_summary

SEEDS = range(34)


def demo(assignments: SetOption = None, as_json: JsonFlag = False) -> None:
    """Sweep the baselines through a storm of faults, and write a report.

    It runs the storm scenario at 10, 30 and 100 tools.
    """
    scenario = setup_from("storm", assignments)
    tools = None if "tools" in dict(map(assignment, assignments or ())) else [10, 30, 100]
    results = sweep(
        scenario, agents=list(BASELINES), tools=tools, seeds=SEEDS, progress=not as_json
    )
    show_summary(results, as_json=as_json)
    if as_json:
        results.report(DEFAULT_FILE)
    else:
        write_and_tell(results, DEFAULT_FILE)
