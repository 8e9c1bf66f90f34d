import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import jinja2
import pytest

import complexmcp as cm
from complexmcp.baselines import BASELINES
from complexmcp.core.user_code import load_module
from complexmcp.experiments import identity
from complexmcp.experiments.identity import identity_of

SCRIPT = """
import dataclasses, enum, functools, logging, re, threading
import pydantic
import complexmcp as cm

TONE = "brief"
if True:
    PROMPT = f"be {TONE}"
WORDS = {"a", "b", "zed"}
PATTERN = re.compile("x+")
LIMITS = {"tries": 18}
LOCK, LOG = threading.Lock(), logging.getLogger("agent")
API_KEY = "rotated"
NOTES = []

LIMITS["wait"] = 19

class Mode(enum.Enum):
    FAST = 11

class Settings(pydantic.BaseModel):
    heat: float = 0.5

@dataclasses.dataclass
class Maker:
    model: str
    extras: list = dataclasses.field(default_factory=lambda: [12])

    def __call__(self, tools, tries):
        return Agent(tools)

@functools.cache
def pause(n, base=2):
    return pause(n - 1) * base if n else 13

def scaled(factor):
    return lambda x: x * factor

class Parent(cm.AgentUnderTest):
    patience = 14

class Agent(Parent):
    scale = staticmethod(scaled(15))
    settings = Settings(heat=0.25)
    seen = []

    async def solve_task(self, task_description):
        with LOCK:
            seeds = [PROMPT for _ in WORDS], PATTERN, Mode.FAST, pause(1) + 16, LIMITS, API_KEY
        NOTES.append(seeds)
        self.seen.append(task_description)
        Agent.last = task_description
        return cm.TaskSolution()

Agent.patience = 21

factory = functools.partial(Maker("small"), tries=17)
seeds = range(50)
"""
USED = [
    *("brief", "zed", "x+", "11", "0.5", "12", "base=2", "13", "14", "15", "0.25", "16"),
    *("small", "17", "18", "19", "21"),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write_and_load(source):
        (tmp_path / "mine.py").write_text(source)
        return load_module(str(tmp_path / "mine.py"))

    return write_and_load


@pytest.fixture(params=["file", "notebook"])
def hash_script(request, load, monkeypatch, tmp_path):
    """Hash a script's `factory`. A notebook runs it a paragraph to a cell, in one kernel."""
    if request.param == "file":
        return lambda source: identity_of(load(source).factory)
    ipython = pytest.importorskip("IPython")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    monkeypatch.setattr(ipython.core.history.HistoryManager, "enabled", False)
    shell = ipython.InteractiveShell(ipython_dir=str(tmp_path))

    def run_cells(source):
        for cell in source.replace("\n\n ", "\n ").split("\n\n"):
            shell.run_cell(cell, store_history=True).raise_error()
        return identity_of(shell.user_ns["factory"])

    return run_cells


def test_an_edit_to_anything_that_the_agent_uses_changes_it_until_it_is_undone(hash_script):
    before = hash_script(SCRIPT)
    for part in USED:
        assert SCRIPT.count(part) == 1
        assert hash_script(SCRIPT.replace(part, f"{part}1")) != before, part
    assert hash_script(SCRIPT) == before


def test_seeds_keys_comments_and_unrelated_lines_do_not_change_it(hash_script):
    edited = SCRIPT.replace("range(50)", "range(99)").replace("LOCK:\n", "LOCK:\n  # Why.\n")
    edited = edited.replace("rotated", "again")
    assert hash_script(f"import json\ndef unused(): pass\n{edited}") == hash_script(SCRIPT)


def test_an_agent_that_keeps_notes_on_its_class_or_in_a_global_resumes(load, tmp_path):
    module = load(SCRIPT)
    for count in (1, 2):
        cm.sweep("calm", agents=[module.Agent], seeds=range(count), workers=0, out=tmp_path)
    assert len(module.Agent.seen) == len(module.NOTES) == 2


def test_a_script_has_the_same_hash_in_every_process(tmp_path):
    show = "from complexmcp.experiments.identity import identity_of; print(identity_of(factory))"
    (tmp_path / "script.py").write_text(SCRIPT + show)
    command = [sys.executable, tmp_path / "script.py"]
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "17"
    )
    assert first == second


def test_code_that_was_edited_after_import_matches_neither_version(load):
    old, new = (f"def factory(): return {number}" for number in (1, 2))
    imported = load(old).factory
    hashes = [identity_of(imported), identity_of(load(new).factory), identity_of(imported)]
    assert len(set(hashes)) == 3


@pytest.mark.parametrize(
    "source",
    [
        "import my_prompts\ndef factory(): return my_prompts.ask()",
        "from my_prompts import ask\ndef factory(): return ask()",
        "from my_prompts import USED\ndef factory(): return USED",
    ],
)
def test_what_it_imports_from_another_of_the_users_files_counts(
    source, load, monkeypatch, tmp_path
):
    def hash_with(number):
        (tmp_path / "prompts.py").write_text(f"USED = {number}\ndef ask(): return USED")
        monkeypatch.setitem(sys.modules, "my_prompts", load_module(str(tmp_path / "prompts.py")))
        return identity_of(load(f"{source}\n# Loaded afresh for {number}.").factory)

    assert hash_with(1) != hash_with(2)


def test_a_value_patched_in_another_module_counts_only_as_state(load):
    prompts = load("USED = 1")
    agent = partial(print, prompts)
    plain, with_state = identity_of(agent), identity_of(agent, with_state=True)
    prompts.USED = 2
    assert identity_of(agent) == plain
    assert identity_of(agent, with_state=True) != with_state


def test_the_arguments_of_a_function_that_makes_the_agent_count():
    def as_attribute(value):
        class Agent(cm.AgentUnderTest):
            heat = value

        return Agent

    def as_closure(value):
        class Agent(cm.AgentUnderTest):
            async def solve_task(self, task_description):
                return value

        return Agent

    for make in (as_attribute, as_closure, lambda value: lambda tools, heat=value: heat):
        assert identity_of(make(1)) == identity_of(make(1)) != identity_of(make(2))


def test_lambdas_on_one_line_differ():
    assert len({*map(identity_of, [lambda review: 1, lambda review: 2])}) == 2


def test_a_partial_counts_by_its_arguments_but_not_by_keys_or_locks():
    def hash_with(path="a", stop_token="x", api_key="1"):
        settings = {"stop_token": stop_token, "api_key": api_key}
        return identity_of(partial(print, Path(path), threading.Lock(), **settings))

    assert hash_with() == hash_with(api_key="2")
    assert len({hash_with(), hash_with(path="b"), hash_with(stop_token="y")}) == 3


def test_a_librarys_object_counts_by_its_settings_but_not_by_its_key():
    def hash_with(folder, key):
        loader = jinja2.FileSystemLoader(folder)
        loader.api_key = key
        return identity_of(lambda: loader)

    assert hash_with("a", "1") == hash_with("a", "2") != hash_with("b", "1")


def test_code_without_source_counts_by_its_name_and_version():
    def hash_with(name, body, version):
        exec(f"def {name}(): return {body}\n{name}.version = {version}", scope := {})
        return identity_of(scope[name])

    assert hash_with("a", 1, 1) == hash_with("a", 2, 1)
    assert len({hash_with("a", 1, 1), hash_with("b", 1, 1), hash_with("a", 1, 2)}) == 3


def test_a_version_that_is_set_at_run_time_counts(load):
    agent = load(SCRIPT).Agent
    before = identity_of(agent)
    agent.version = "2"
    assert identity_of(agent) != before


@pytest.mark.parametrize("is_stated", [True, False])
def test_a_library_counts_by_its_version(monkeypatch, is_stated):
    before = identity_of(jinja2.Environment)
    monkeypatch.setattr(identity, "_name_version", identity._name_version.__wrapped__)
    if is_stated:
        monkeypatch.setattr(jinja2, "__version__", "99")
    else:
        monkeypatch.delattr(jinja2, "__version__")
        assert identity_of(jinja2.Environment) == before
        monkeypatch.setattr(identity.metadata, "version", lambda _: "99")
    assert identity_of(jinja2.Environment) != before


def test_the_baselines_differ():
    assert len({identity_of(each) for each in BASELINES.values()}) == len(BASELINES)


def test_a_string_that_is_read_from_the_environment_counts_by_its_value(load, monkeypatch):
    source = "import os\nMODEL = os.environ['MY_MODEL']\ndef factory(tools): return MODEL\n"
    hashes = set()
    for model in ("small", "large"):
        monkeypatch.setenv("MY_MODEL", model)
        hashes.add(identity_of(load(f"{source}# {model}\n").factory))
    assert len(hashes) == 2
