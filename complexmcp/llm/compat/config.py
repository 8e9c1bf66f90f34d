"""mcp-chat's JSON5 config, and what we add to it.

A `${VAR}` is substituted only when its model or server is used, so one that is unset stops no other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, ValidationError, model_validator

from complexmcp.episode.setup import errors_from
from complexmcp.errors import ScenarioError
from complexmcp.scenario.mcp_servers import MAX_SERVERS, ServerEntry, Text
from complexmcp.scenario.section import OneOrMore, Section, explain, problem_at, unknown
from complexmcp.values import Json
from complexmcp.wire.desktop import workspace_of
from complexmcp.wire.json5_file import read_json5

_THEIR_PROVIDERS = {"google_genai": "google", "google-genai": "google"}

Name = Annotated[str, Field(min_length=1)]
Queries = Annotated[tuple[Text, ...], OneOrMore]


class Transformations(Section):
    """Schemas are converted for their provider, once `remove_fields` are taken out."""

    remove_fields: Annotated[tuple[Name, ...], OneOrMore] = ()


def _switch(value: object) -> object:
    if not isinstance(value, bool | Mapping | Transformations):
        raise ValueError("expected true, false or {remove_fields: [...]}")
    return {True: Transformations(), False: None}[value] if isinstance(value, bool) else value


TransformationsOrOff = Annotated[Transformations | None, BeforeValidator(_switch)]


class ModelEntry(Section):
    """As in mcp-chat, a key that is not ours, such as `temperature`, goes to the model."""

    provider: Name
    model: Name
    label: Name | None = None
    system_prompt: str | None = None
    settings: dict[str, Json] = Field(default_factory=dict, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        rest = dict(data)
        if "model_provider" in rest:
            if "provider" in rest:
                raise problem_at("model_provider", "this is another word for provider; keep one")
            rest["provider"] = rest.pop("model_provider")
        ours = {key: rest.pop(key) for key in cls.model_fields.keys() - {"settings"} & rest.keys()}
        return ours | {"settings": rest}

    @property
    def name(self) -> str:
        """As `open_model` takes it."""
        provider = self.provider.lower()
        return f"{_THEIR_PROVIDERS.get(provider, provider)}:{self.model}"

    @property
    def title(self) -> str:
        return self.label or self.name


class ChatServer(ServerEntry):
    """The keys that it leaves out are as at the top of the file."""

    schema_transformations: TransformationsOrOff = Field(default_factory=Transformations)
    example_queries: Queries = ()
    debug: StrictBool = False
    disabled: StrictBool = False


class _File(Section):
    llm: ModelEntry | None = None
    llms: Annotated[tuple[ModelEntry, ...], OneOrMore] = ()
    mcp_servers: dict[str, ChatServer] = Field(default_factory=dict, max_length=MAX_SERVERS)
    example_queries: Queries = ()
    schema_transformations: TransformationsOrOff = Field(default_factory=Transformations)
    debug: StrictBool = False

    @model_validator(mode="after")
    def _check_titles(self) -> Self:
        titles = [entry.title for entry in self.llms]
        for place, title in enumerate(titles):
            if title in titles[:place]:
                raise problem_at(f"llms[{place}]", f'"{title}" is listed twice; give each a label')
        return self


@dataclass(frozen=True, slots=True)
class Preferences:
    """How one server is treated. With no `transformations`, its schemas are sent as they are."""

    transformations: Transformations | None
    queries: tuple[str, ...]
    debug: bool


@dataclass(frozen=True, slots=True)
class Config:
    """`origin` names it in errors. `workspace` is where its servers start and its `.env` lies."""

    origin: str
    workspace: Path
    _file: _File

    @property
    def preferences(self) -> Preferences:
        return self.preferences_of(None)

    def preferences_of(self, server: ChatServer | None) -> Preferences:
        def nearest(key: str) -> Any:
            return getattr(server if server and key in server.model_fields_set else self._file, key)

        return Preferences(*map(nearest, ("schema_transformations", "example_queries", "debug")))

    def models(self, only: Sequence[str] = (), base_url: str | None = None) -> list[ModelEntry]:
        """`llm`, then `llms`. In `only`, a name that the file lacks is taken as `provider:model`."""
        first = [self._file.llm] if self._file.llm else []
        known = {entry.title: entry for entry in self._file.llms}
        for entry in first:
            if known.get(entry.title, entry) != entry:
                problem = f'"{entry.title}" is in llms too, with other settings; give it a label'
                raise ScenarioError(f"{self.origin}: llm: {problem}")
            known = {entry.title: entry} | known
        chosen = [_model(name, known) for name in dict.fromkeys(only)] or list(known.values())
        if not base_url:
            return chosen
        return [
            entry.model_copy(update={"settings": entry.settings | {"base_url": base_url}})
            for entry in chosen
        ]

    def servers(self, only: Sequence[str] = ()) -> dict[str, ChatServer]:
        """One that is `disabled` is taken only by name."""
        entries = self._file.mcp_servers
        for name in only:
            if name not in entries:
                raise ScenarioError(f"{self.origin}: {unknown('server', name, entries)}")
        chosen = only or [name for name, entry in entries.items() if not entry.disabled]
        return {name: entries[name].within(self.workspace) for name in chosen}


def _model(name: str, known: Mapping[str, ModelEntry]) -> ModelEntry:
    provider, _, model = name.partition(":")
    if name not in known and not (provider and model):
        advice = unknown("model", name, known) + ", or " if known else f'"{name[:80]}": '
        raise ScenarioError(f"--model: {advice}write PROVIDER:NAME")
    return known.get(name) or ModelEntry(provider=provider, model=model)


def read_config(file: Path | None) -> Config:
    """With no file, the config is empty, and the command line must say everything."""
    if file is None:
        return Config("the config", Path.cwd(), _File())
    with errors_from(str(file)):
        data = read_json5(file)
        if not isinstance(data, dict):
            raise ScenarioError('expected an object, with "llm" and "mcp_servers"')
        try:
            return Config(str(file), workspace_of(file), _File.model_validate(data))
        except ValidationError as invalid:
            raise ScenarioError(explain(invalid)) from None
