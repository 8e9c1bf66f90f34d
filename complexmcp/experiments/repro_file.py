"""This module writes a shrunk failure as a scenario file, under the line that reproduces it."""

import os
from io import StringIO
from pathlib import Path

from ruamel.yaml import YAML

from complexmcp.core.errors import ScenarioError
from complexmcp.rendering.text import legible
from complexmcp.runner.episode import Episode
from complexmcp.scenario.model import as_data


def format_repro_line(episode: Episode, agent_argument: str, path: Path | None) -> str:
    if path is None:
        return episode.repro
    permissions = [each for each in episode._arguments if each == "--allow-foreign-code"]
    place = ("--agent", agent_argument, "--seed", str(episode.seed))
    return episode._format_command((str(path), *permissions, *place))


def format_yaml(episode: Episode, folder: Path) -> str:
    """Return the scenario as YAML, a rule to a line, with its paths relative to `folder`."""
    scenario, back = episode.scenario, Path(os.path.relpath(Path.cwd(), folder.resolve()))
    if back != Path():
        servers = scenario.mcp_servers and scenario.mcp_servers.within(back)
        tasks = tuple(t if isinstance(t, str) else t.within(back) for t in scenario.tasks)
        listings = tuple(str(back / Path(each).expanduser()) for each in scenario.distractors)
        moved = {"mcp_servers": servers, "tasks": tasks, "distractors": listings}
        scenario = scenario.model_copy(update=moved)
    data = as_data(scenario)
    if sources := data.get("catalogues"):
        data["catalogues"] = [
            os.path.relpath(each, folder) if each.endswith(".py") else each for each in sources
        ]
    for entry in data["tasks"]:
        if isinstance(entry, dict) and ".py:" in entry.get("python", ""):
            file, _, name = entry["python"].rpartition(":")
            entry["python"] = (
                f"{os.path.relpath(file, folder) if Path(file).is_absolute() else file}:{name}"
            )
    rules = data.pop("faults", [])
    for rule in rules:
        rule |= {key: rule[key][0] for key in ("tools", "servers") if len(rule.get(key, ())) == 1}
    lines = [f"{key}: {_format_inline(value)}" for key, value in data.items()]
    lines += [
        "faults:" if rules else "faults: []",
        *(f"  - {_format_inline(rule)}" for rule in rules),
    ]
    return "\n".join(lines) + "\n"


def write_repro_file(episode: Episode, agent_argument: str, path: Path) -> None:
    notes = [*episode.why_failed, format_repro_line(episode, agent_argument, path)]
    shown = (legible(note).replace("\n", "\\n") for note in notes)
    header = "".join(f"# {note}\n" for note in shown)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + format_yaml(episode, path.parent), encoding="utf-8")
    except OSError as error:
        raise ScenarioError(f"{path}: cannot be written: {error.strerror}") from None


def _format_inline(value: object) -> str:
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.default_flow_style, yaml.width = True, 1 << 30
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump([value], text)
    inline = text.getvalue().strip()[1:-1]
    # In a list, a mapping with one key is written without its braces.
    return f"{{{inline}}}" if isinstance(value, dict) and not inline.startswith("{") else inline
