"""This module turns a model and its settings into an agent factory, and to and from CLI text."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import urlsplit

from complexmcp.core.agent import AgentUnderTest, DynamicToolRegistry
from complexmcp.core.errors import ScenarioError, needs_extra
from complexmcp.llm import models
from complexmcp.llm.memory import Memory
from complexmcp.llm.memory_kinds import MEMORIES
from complexmcp.llm.models import Model, NoVision
from complexmcp.llm.models.opening import check_request_options
from complexmcp.llm.models.providers import check_tool_count
from complexmcp.llm.tool_access import KEPT_SEARCHES
from complexmcp.scenario.section import unknown
from complexmcp.sim.search import Ranker

DESIGNS = ("function-calling", "react", "retrieval", "team")
RANKERS = ("bm25", "embeddings")

_DEFAULTS = {"design": DESIGNS[0], "k": 10, "ranker": RANKERS[0]}
_OF_THE_AGENT = (*_DEFAULTS, "context_tokens", "instructions", "memory", "label")
IMAGE_OPTIONS = ("vision", "keep_images")
_NOT_IN_LABEL = ("base_url", "instructions")
_MAY_HOLD_SECRETS = ("api_key", "extra_headers")
_SEPARATOR = re.compile(r",(?=\s*[\w-]+=)")


@dataclass(frozen=True)
class Factory:
    """A factory makes a model agent for each episode.

    It holds only settings, so it pickles, and its identity does not depend on the key.
    """

    can_sleep: ClassVar[bool] = False
    concurrency: ClassVar[int] = 4

    model: str | Model
    options: dict[str, Any]
    """The options that differ from their defaults, in a fixed order."""
    api_key: str | None = field(default=None, repr=False)

    def __call__(self, tools: DynamicToolRegistry) -> AgentUnderTest:
        with needs_extra("llm"):
            from complexmcp.llm.designs import INSTRUCTIONS, ModelAgent
            from complexmcp.llm.vision import explain_no_vision

        settings: dict[str, Any] = {
            **_DEFAULTS,
            "context_tokens": None,
            "instructions": INSTRUCTIONS,
        } | self.options
        own = {name: settings[name] for name in ("design", "k", "context_tokens", "instructions")}
        ranker, memory = resolve_ranker(settings["ranker"]), settings.get("memory")
        own["memory_kind"] = MEMORIES[memory] if isinstance(memory, str) else memory
        own["keep_images"] = read_keep_images(settings)
        if not settings.get("vision") and explain_no_vision(self._model_name):
            own["keep_images"] = 0
        return ModelAgent(tools, self._open_model(), ranker=ranker, **own)

    def _open_model(self) -> Model:
        if not isinstance(self.model, str):
            return self.model
        ours = (*_OF_THE_AGENT, *IMAGE_OPTIONS)
        settings = {name: value for name, value in self.options.items() if name not in ours}
        return models.open_model(self.model, api_key=self.api_key, **settings)

    def check_vision(self, tool: str, *, may_probe: bool) -> None:
        """Refuse a tool that returns images, if the model cannot see them."""
        if vision := self.options.get("vision"):
            return
        with needs_extra("llm"):
            from complexmcp.llm.vision import explain_failed_probe, explain_no_vision

        reason = "it has vision=false" if vision is False else explain_no_vision(self._model_name)
        if reason := reason or (explain_failed_probe(self._open_model()) if may_probe else None):
            raise NoVision(
                f"{self._model_name} cannot see the images that {tool} returns: {reason}. "
                "Use a model with vision or, if this one has it, set vision=true"
            )

    @property
    def _model_name(self) -> str:
        return self.model if isinstance(self.model, str) else self.model.name

    def check_tools(self, count: int) -> None:
        """Refuse a list of `count` tools if a request could hold more than the provider takes."""
        options: dict[str, Any] = _DEFAULTS | self.options
        if not isinstance(self.model, str) or options["design"] in ("react", "team"):
            return  # ReAct sends no tools, and a team sends one server's at a time.
        if options["design"] == "retrieval":  # The two more are clock_wait and search_tools.
            count = min(count + 1, (1 + KEPT_SEARCHES) * options["k"] + 2)
        check_tool_count(self.model, options.get("api"), options.get("max_tools"), count)

    @property
    def label(self) -> str:
        shown = {
            key: getattr(value, "__name__", type(value).__name__)
            if callable(value) or isinstance(value, Memory)
            else value
            for key, value in self.options.items()
            if key not in _NOT_IN_LABEL
        }
        return str(self.options.get("label") or _format_argument(self._model_name, shown))

    @property
    def argument(self) -> str | None:
        """Return what `--agent` takes, or None if a command line cannot hold all the settings."""
        if isinstance(self.model, str):
            with suppress(TypeError):
                return f"llm:{_format_argument(self.model, self.options)}"
        return None

    def __repr__(self) -> str:
        return f"llm.agent({self.label})"


def agent(
    model: str | Model,
    *,
    design: str = DESIGNS[0],
    k: int = 10,
    ranker: str | Ranker = RANKERS[0],
    memory: str | Memory | None = None,
    context_tokens: int | None = None,
    vision: bool | None = None,
    keep_images: int | None = None,
    instructions: str | None = None,
    label: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    **settings: Any,
) -> Factory:
    """Return an agent for `cm.run` and `cm.sweep`, backed by a language model.

    Args:
        model: A name such as `"openai:NAME"`, or a `Model`.
        design: `function-calling`, `react`, `retrieval` or `team`.
        k: For `retrieval`, how many tools the task and each search bring up.
        ranker: For `retrieval`: `bm25`, `embeddings`, or a function `(specs, query, k)`.
        memory: What it keeps through a campaign: `notes`, `vector`, `graph` or a `Memory`.
        context_tokens: Keep each request to about this size, by dropping its oldest rounds.
        vision: Whether the model can see images. By default, this is found out when it matters.
        keep_images: How many of the latest images stay in the context. By default, 6.
        instructions: A system prompt in the place of the usual one.
        label: Its name in tables. By default, the model and the settings that you gave.
        base_url: Where the provider, or a server that speaks its format, is.
        api_key: By default, from the provider's usual variable. It is never stored or shown.
        settings: For the model, such as `temperature=0`.
    """
    if not isinstance(model, str | Model):
        raise ScenarioError(f'model: expected a name such as "openai:NAME", not {model!r}')
    if design not in DESIGNS:
        raise ScenarioError(f"design: {unknown('design', design, DESIGNS)}")
    _check_ranker(ranker)
    _check_memory(memory)
    _check_count("k", k)
    if context_tokens is not None:
        _check_count("context_tokens", context_tokens)
    given = {"design": design, "k": k, "ranker": ranker, "context_tokens": context_tokens}
    given |= {"memory": memory, "instructions": instructions, "label": label, "base_url": base_url}
    given |= {"vision": vision, "keep_images": keep_images}
    read_keep_images(given)
    for name in ("instructions", "label", "base_url"):
        if not isinstance(given[name], str | None):
            raise ScenarioError(f"{name}: expected text, not {given[name]!r}")
    if base_url:
        _check_url(base_url)
    given |= sorted(settings.items())
    options = {name: value for name, value in given.items() if value != _DEFAULTS.get(name)}
    if design != "retrieval" and (unused := sorted(options.keys() & {"k", "ranker"})):
        raise ScenarioError(f"{unused[0]}: only the retrieval design uses it")
    if isinstance(model, Model) and (base_url or api_key or settings):
        raise ScenarioError("model: one that is already open takes no base_url, key or settings")
    if isinstance(model, str):
        check_request_options(model, options.get("api"), options.get("max_tools"))
    return Factory(model, options, api_key)


def parse(text: str) -> Factory:
    """Parse `openai:NAME,design=react,temperature=0`. A value is JSON, or else plain text."""
    model, *pairs = _SEPARATOR.split(text)
    split = (pair.strip().partition("=") for pair in pairs)
    options = {key.replace("-", "_"): _parse_value(value) for key, _, value in split}
    if options.get("vision") in ("True", "False"):
        options["vision"] = options["vision"] == "True"
    if not model or "," in model or "model" in options:
        raise ScenarioError("agent: write llm:PROVIDER:NAME, and then any ,KEY=VALUE")
    if secret := [name for name in _MAY_HOLD_SECRETS if name in options]:
        raise ScenarioError(f"agent: {secret[0]} cannot go on a command line; use the environment")
    return agent(model, **options)


def _format_argument(model: str, options: Mapping[str, Any]) -> str:
    shown = {key: value for key, value in options.items() if key not in _MAY_HOLD_SECRETS}
    return ",".join([model, *(f"{key}={_format_value(value)}" for key, value in shown.items())])


def _format_value(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[^\s,]+", value) and _parse_value(value) == value:
        return value
    return _SEPARATOR.sub(r"\\u002c", json.dumps(value, separators=(",", ":"), sort_keys=True))


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def read_keep_images(options: Mapping[str, Any]) -> int | None:
    """Check the options on images, and return how many to keep: 0 without vision."""
    vision, keep_images = map(options.get, IMAGE_OPTIONS)
    if not isinstance(vision, bool | None):
        raise ScenarioError(f"vision: expected true or false, not {vision!r}")
    if keep_images is not None:
        _check_count("keep_images", keep_images)
    return 0 if vision is False else keep_images


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ScenarioError(f"{name}: expected a whole number from 1, not {value!r}")


def _check_url(base_url: str) -> None:
    try:
        url = urlsplit(base_url)
    except ValueError:
        raise ScenarioError("base_url: its host is not valid") from None
    if "@" in url.netloc or url.query:
        raise ScenarioError(
            "base_url: it is stored with results, so it cannot hold a login or query"
        )


def _check_memory(given: object) -> None:
    if isinstance(given, str) and given not in MEMORIES:
        raise ScenarioError(f"memory: {unknown('memory', given, MEMORIES)}")
    if not isinstance(given, str | Memory | None):
        raise ScenarioError(f"memory: expected a name or an instance of llm.Memory, not {given!r}")


def _check_ranker(given: str | Ranker) -> None:
    if not callable(given) and given not in RANKERS:
        raise ScenarioError(f"ranker: {unknown('ranker', given, RANKERS)}")


def resolve_ranker(given: str | Ranker) -> Ranker | None:
    """Return a ranker's function, or None for the registry's own search."""
    _check_ranker(given)
    if given == "embeddings":
        from complexmcp.llm.retrieval import by_embeddings

        return by_embeddings
    return given if callable(given) else None
