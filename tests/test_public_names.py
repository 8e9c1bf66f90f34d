"""All that has been released keeps working. Never take a name, a parameter or a flag from here."""

import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

import complexmcp as cm

ROOT = Path(__file__).parent.parent
API = runpy.run_path(str(ROOT / "scripts" / "write_api_page.py"))

RUN = "(scenario, *, agent, seed=0, tools=None, metrics=(), allow_foreign_code=False)"
TOOL = (
    "tool(method=None, /, *, hint=None, per_minute=None, fallback_for=None, batch_of=None, "
    "diagnostic=False, **traits)"
)
EXPORTS = {
    "complexmcp": {
        f"run{RUN}",
        f"arun{RUN}",
        "make_task(scenario, *, seed=0, tools=None)",
        "sweep(scenario, *, agents, seeds, tools=None, trials=1, vary=None, fault_free=False, "
        "metrics=(), out=None, workers=None, concurrency=None, budget_usd=None, "
        "budget_tokens=None, progress=None, allow_foreign_code=False)",
        "load(out)",
        "replay(episode, *, rerun=False)",
        "regrade(folder, *, changes=None, metrics=(), out=None)",
        "shrink(episode, *, agent, budget=200, out=None, allow_foreign_code=False)",
        "pass_hat_k(successes_by_task, k)",
        "TaskSolution(answer=None, status='done')",
        *("AgentUnderTest", "DynamicToolRegistry", "ToolSpec", "ToolResult"),
        *("Scenario", "Task", "Episode", "Results", "SimServer", TOOL),
        *("ScenarioError", "InfraError", "Ended(by)", "Misconfigured", "ReplayError"),
    },
    "complexmcp.authoring": {
        *("SimServer", TOOL, "IdempotencyKey", "Slow"),
        "ToolError(status, message, retry_after_s=None)",
        "Lifecycle(noun, /, **moves)",
        *("Record", "incidental(**options)", "Row", "Seeded", "Luck"),
        "table(prefix, *, size, per=None, contested=None)",
        *("Page", "page(items, cursor, limit)", "Cursor", "Limit"),
        *("recipe(solve)", "Plan", "Ref", "derive(function, *inputs)"),
        *("prose(pattern, /, **facts)", "template(pattern, /, **fills)"),
        *("Phrasebook", "Subject"),
    },
    "complexmcp.llm": {
        "agent(model, *, design='function-calling', k=10, ranker='bm25', memory=None, "
        "context_tokens=None, instructions=None, label=None, base_url=None, api_key=None, "
        "**settings)",
        "open_model(name, base_url=None, api_key=None, *, transform_schemas=True, "
        "remove_fields=(), retries=6, backoff_s=1.0, timeout_s=600.0, **settings)",
        *("Model", "ModelError", "SchemaError"),
        "Reply(response, input_tokens, output_tokens, cost_usd, first_token_s)",
        "by_embeddings(tools, query, k)",
        *("Memory", "Experience(task, calls, ending)", "embed(texts)"),
        "convert_schema(schema, provider='gemini', *, depth=3)",
        "restore_arguments(arguments, schema, provider='gemini', *, depth=3)",
        "lint(name, schema, provider='gemini')",
    },
    "complexmcp.testing": {"fault_rules(kinds=None)", "fault_plans(kinds=None, *, max_rules=4)"},
    "complexmcp.training": {
        "GymEnv(scenario='storm', *, split='train', reward='final', tools=None)",
        "TrlEnv(scenario='storm', *, tools=None)",
        "episode_score(environments, **_batch)",
        "prompt_rows(seeds, split='train')",
        *("train_seeds(count)", "split_of(seed)"),
    },
    "complexmcp.imported": {"operator(name)", "cleanup(server, name)"},
}
MEMBERS = {
    "Episode": {
        *("scenario", "fingerprint", "agent", "scripted", "seed", "tools", "task"),
        *("events", "calls", "turns", "messages", "usage", "audit_log"),
        *("ended_by", "solution", "error", "feasible", "metrics", "review", "why_failed"),
        *("digest", "repro", "plot(kind='timeline')"),
    },
    "Results": {
        *("df", "episode(**columns)", "summary(*, by=(), metrics=None)", "pass_hat_k(k)"),
        *("compare(a, b, *, metrics=None)", "fault_cost(calm=None, *, metrics=None)"),
        *("plot(kind='tools', *, metric='success')", "report(path)", "export(path)"),
    },
    "AgentUnderTest": {"solve_task(task_description)", "can_sleep"},
    "DynamicToolRegistry": {
        *("list_tools()", "search(query, k=10)", "call(name, arguments=None)"),
        *("subscribe(callback)", "run_blocking(job)", "now", "random"),
        "record_usage(*, input_tokens=0, output_tokens=0, cost_usd=None)",
    },
    "ToolSpec": {
        *("name", "description", "input_schema", "output_schema"),
        *("read_only", "error_handling_hints", "rate_limit"),
    },
    "ToolResult": {"is_error", "text", "data", "status", "retry_after_s", "real"},
    "TaskSolution": {"answer", "status"},
    "Task": {
        *("name", "description", "tier", "forbidden_by"),
        *("golden_path", "graph", "expected_answer"),
    },
    "Step": {"id", "tool", "arguments"},
    "Call": {
        *("tool", "arguments", "started_s", "ended_s", "fault", "fault_hit"),
        *("outcome", "is_error", "status", "text", "retry_after_s"),
    },
    "Review": {
        *("task", "events", "calls", "end"),
        *("success", "verdicts", "incidents", "violated_edges"),
    },
}
AGENT = "SCENARIO --agent --tools --model --base-url --design --llm --set --json"
SERVERS = "--config/-c --server --scenario --set --seed --log-dir"
ASKING = f"{SERVERS} --model --base-url --max-turns --verbose/-v"
COMMANDS = {
    "demo": "--set --json",
    "run": f"{AGENT} --seed --allow-foreign-code",
    "sweep": f"{AGENT} --seeds --trials --vary --fault-free --budget-usd --budget-tokens --out "
    "--workers --concurrency --fail-under --allow-foreign-code",
    "serve": "SCENARIO --seed --tools --out --label --clock --set --allow-foreign-code --http "
    "--host --port --max-episodes --idle-s --directory --print-config",
    "hunt": f"{AGENT} --budget --shrink-budget --out",
    "shrink": f"{AGENT} --seed --budget --out --allow-foreign-code",
    "report": "OUT FILE --json",
    "export": "OUT FILE --sft --split --min-score --best-of --weight --seed --max-tools "
    "--string-arguments --json",
    "replay": "OUT --agent --seed --tools --rerun --json",
    "regrade": "OUT --set --metric --out --json",
    "list": "KIND --json",
    "check": "TARGET --seeds --json",
    "import": "PATHS --overlap --json",
    "proxy": "COMMAND --faults --url --header --seed --trace",
    "chat": f"{ASKING} --no-cache",
    "compat": f"{ASKING} --query --lint --dry-run --strict --provider --html --json",
    "load": f"{SERVERS} TOOL --args --concurrency --count --allow-writes --json",
}


def assert_still_takes(released, value):
    """A later release may add keyword parameters at the end, and change nothing else."""
    if "(" in released:
        was = released.partition("(")[2].removesuffix(")").split(", ")
        now = API["parameters"](value)[1:-1].split(", ")
        assert [each for each in now if each in was] == [
            each for each in was if each or now == [""]
        ]
        positional = was[: was.index("*")] if "*" in was else [it for it in was if it[:2] != "**"]
        assert now[: len(positional)] == positional


@pytest.mark.parametrize("module_name", EXPORTS)
def test_every_released_name_is_still_exported_with_its_parameters(module_name):
    module = import_module(module_name)
    for released in EXPORTS[module_name]:
        name = released.partition("(")[0]
        assert name in module.__all__
        assert_still_takes(released, getattr(module, name))


@pytest.mark.parametrize("owner", API["OPEN"], ids=lambda owner: owner.__name__)
def test_every_released_member_is_still_there_with_its_parameters(owner):
    for released in MEMBERS.get(owner.__name__, ()):
        name = released.partition("(")[0]
        assert name in {*dir(owner), *owner.__annotations__}
        assert_still_takes(released, getattr(owner, name, None))


def test_the_members_that_are_shared_with_the_engine_exist():
    episode = cm.run({"tasks": "find-file"}, agent="oracle")
    for each in (episode.task, episode.task.golden_path[0], episode.calls[0], episode.review):
        assert [name for name in MEMBERS[type(each).__name__] if not hasattr(each, name)] == []


def test_the_commands_still_take_every_released_argument_and_flag():
    found = API["commands"]()
    for name, options in COMMANDS.items():
        assert set(options.split()) <= set(found[name]), name


def test_the_api_page_is_current():
    is_current = API["TARGET"].read_text(encoding="utf-8") == API["page"]()
    assert is_current, "run: python scripts/write_api_page.py"


def names_used_in(text):
    """From `from complexmcp.x import y`, `import complexmcp.x` and `cm.y`."""
    for module, names in re.findall(r"from (complexmcp[\w.]*) import (\([^)]*|[\w, ]+)", text):
        yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))
    yield from re.findall(r"\bimport (complexmcp\.[\w.]+)", text)
    yield from (f"complexmcp.{name}" for name in re.findall(r"\bcm\.(\w+)", text))


@pytest.mark.parametrize("files", ["README.md", "docs/**/*.md", "notebooks/*.ipynb", "agents/*.py"])
def test_what_users_copy_from_uses_only_public_names(files):
    public = {f"{m}.{name.split('(')[0]}" for m in API["MODULES"] for name in API["exports"](m)}
    used = {
        name
        for file in ROOT.glob(files)
        if file.name != "contributing.md"  # Its readers work inside the engine.
        for name in names_used_in(file.read_text(encoding="utf-8"))
    }
    assert used
    assert used - public - set(EXPORTS) == set()
