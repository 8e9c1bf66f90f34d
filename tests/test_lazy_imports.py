"""A plain episode does not import the capabilities that it does not use."""

import subprocess
import sys

LIBRARIES = {
    *("PIL", "mcp", "anyio", "httpx", "pydantic_ai", "gymnasium", "inspect_ai", "hypothesis"),
    *("pandas", "numpy", "scipy", "networkx", "matplotlib", "jinja2", "xml"),
}
MODULES = {
    *("processes.model", "processes.engine", "runner.process_task", "baselines.process_policy"),
    *("core.raster", "rendering", "reports", "training", "llm.images", "imported.importer"),
    *("runner.recordings", "mcp_server.server", "proxy", "servertest", "testing", "cli"),
}


def test_a_plain_episode_imports_no_capability_that_it_does_not_use():
    code = (
        "import sys, complexmcp as cm;"
        "assert cm.run('calm', agent='oracle').metrics.success;"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "complexmcp.sim.dispatch" in loaded
    assert loaded & (LIBRARIES | {f"complexmcp.{name}" for name in MODULES}) == set()
