"""`complexmcp demo`."""

from complexmcp.api.sweeping import sweep
from complexmcp.baselines import BASELINES
from complexmcp.cli.options import JsonFlag, SetOption, setup_from
from complexmcp.cli.summary_table import show_summary


def demo(assignments: SetOption = None, as_json: JsonFlag = False) -> None:
    """Sweep the baselines over 10, 30 and 100 tools in the storm scenario."""
    scenario = setup_from("storm", assignments).scenario
    results = sweep(
        scenario, agents=list(BASELINES), tools=[10, 30, 100], seeds=range(34), progress=not as_json
    )
    show_summary(results, as_json=as_json)
