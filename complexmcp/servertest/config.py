"""This module reads mcp-chat's JSON5 config, with our additions, and opens the models in it.

In a server or a model's settings, `${VAR}` is substituted only on use, so that a key that is not
set stops nothing else.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from complexmcp.core.errors import ScenarioError, errors_from
from complexmcp.core.values import Json
from complexmcp.llm.factory import IMAGE_OPTIONS, read_keep_images
from complexmcp.llm.models import Model, open_model
from complexmcp.llm.models.providers import PROVIDERS
from complexmcp.llm.schemas import SchemaError, adapt_schema
from complexmcp.mcp_client.config import Variables, find_workspace, read_json5
from complexmcp.mcp_client.secrets import Secrets
from complexmcp.scenario.mcp_servers import MAX_SERVERS, ServerEntry
from complexmcp.scenario.section import OneOrMore, Section, Text, explain, problem_at, unknown

_PROVIDER_ALIASES = {"google_genai": "google", "google-genai": "google"}
_FILLED_AT_ONCE = ("provider", "model_provider", "model", "system_prompt", "example_queries")
_TEXT_SETTINGS = ("api_key", "base_url")
_NUMBER_SETTINGS = (
    "temperature",
    "top_p",
    "max_tokens",
    "max_tools",
    "seed",
    "retries",
    "backoff_s",
    "timeout_s",
)
_RESERVED_SETTINGS = ("name", "transform_schemas", "remove_fields")
_RETRIES = 2
"""Fewer than in a sweep, since somebody is waiting."""

Name = Annotated[str, Field(min_length=1)]
Queries = Annotated[tuple[Text, ...], OneOrMore]


class Transformations(Section):
    """Schemas lose the keywords in `remove_fields`, and are converted if they would be refused."""

    remove_fields: Annotated[tuple[Name, ...], OneOrMore] = ()


def _parse_switch(value: object) -> object:
    if not isinstance(value, bool | Mapping | Transformations):
        raise ValueError("expected true, false or {remove_fields: [...]}")
    return {True: Transformations(), False: None}[value] if isinstance(value, bool) else value


TransformationsOrOff = Annotated[Transformations | None, BeforeValidator(_parse_switch)]


def _normalise_provider(written: str) -> str:
    return _PROVIDER_ALIASES.get(written.lower(), written.lower())


class ModelEntry(Section):
    """An entry names a model. As in mcp-chat, other keys (`temperature`, say) go to the model."""

    provider: Annotated[Name, AfterValidator(_normalise_provider)]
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
        """Return the name that `open_model` takes."""
        return f"{self.provider}:{self.model}"

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def keep_images(self) -> int | None:
        return read_keep_images(self.settings)


class ChatServer(ServerEntry):
    """This entry describes a server. The keys that it leaves out are as at the top of the file."""

    schema_transformations: TransformationsOrOff = Field(default_factory=Transformations)
    example_queries: Queries = ()
    debug: StrictBool = False
    disabled: StrictBool = False


class _ConfigFile(Section):
    """This model holds the top-level keys of the file."""

    llm: ModelEntry | None = None
    llms: Annotated[tuple[ModelEntry, ...], OneOrMore] = ()
    mcp_servers: dict[str, ChatServer] = Field(default_factory=dict, max_length=MAX_SERVERS)
    example_queries: Queries = ()
    schema_transformations: TransformationsOrOff = Field(default_factory=Transformations)
    debug: StrictBool = False

    @model_validator(mode="after")
    def _check_titles(self) -> Self:
        first: dict[str, ModelEntry] = {}
        for entry in self.entries:
            if first.setdefault(entry.title, entry) != entry:
                problem = f'"{entry.title}" comes twice, with other settings; give each a label'
                raise problem_at("llms", problem)
        return self

    @property
    def entries(self) -> tuple[ModelEntry, ...]:
        return (self.llm, *self.llms) if self.llm else self.llms


@dataclass(frozen=True, slots=True)
class Preferences:
    """Preferences say how one server is treated. Only `transformations` change its schemas."""

    transformations: Transformations | None
    queries: tuple[str, ...]
    debug: bool

    def adapt(self, schema: Json, provider: str) -> Json:
        """Return the schema to send. One that cannot be converted is left for the provider."""
        if self.transformations:
            with suppress(SchemaError):
                return adapt_schema(provider, schema, self.transformations.remove_fields)
        return schema


@dataclass(frozen=True, slots=True)
class Config:
    """A config holds the models and the servers to test.

    `origin` names it in errors. `workspace` is where its servers start and its `.env` lies.
    """

    origin: str
    workspace: Path
    _file: _ConfigFile

    @property
    def preferences(self) -> Preferences:
        return self.get_preferences(None)

    def get_preferences(self, server: ChatServer | None) -> Preferences:
        def nearest(key: str) -> Any:
            return getattr(server if server and key in server.model_fields_set else self._file, key)

        return Preferences(*map(nearest, ("schema_transformations", "example_queries", "debug")))

    def models(self, only: Sequence[str] = (), base_url: str | None = None) -> list[ModelEntry]:
        """Return `llm` and then `llms`, or those in `only`, where a new name is `PROVIDER:NAME`."""
        known = {entry.title: entry for entry in self._file.entries}
        chosen = [_find_model(name, known) for name in dict.fromkeys(only)] or list(known.values())
        if not base_url:
            return chosen
        return [
            entry.model_copy(update={"settings": entry.settings | {"base_url": base_url}})
            for entry in chosen
        ]

    def servers(self, only: Sequence[str] = ()) -> dict[str, ChatServer]:
        """Return the servers in `only`, or else all that are not `disabled`."""
        entries = self._file.mcp_servers
        for name in only:
            if name not in entries:
                raise ScenarioError(f"{self.origin}: {unknown('server', name, entries)}")
        chosen = only or [name for name, entry in entries.items() if not entry.disabled]
        return {name: entries[name].within(self.workspace) for name in chosen}


def _find_model(name: str, known: Mapping[str, ModelEntry]) -> ModelEntry:
    provider, _, model = name.partition(":")
    if name not in known and not (provider and model):
        advice = unknown("model", name, known) + ", or " if known else f'"{name[:80]}": '
        raise ScenarioError(f"--model: {advice}write PROVIDER:NAME")
    return known.get(name) or ModelEntry(provider=provider, model=model)


def read_config(file: Path | None) -> Config:
    """Read a config. With no file it is empty, and the command line must say everything."""
    if file is None:
        return Config("the config", Path.cwd(), _ConfigFile())
    with errors_from(str(file)):
        data = read_json5(file)
        if not isinstance(data, dict):
            raise ScenarioError('expected an object, with "llm" and "mcp_servers"')
        workspace = find_workspace(file)
        try:
            return Config(
                str(file), workspace, _ConfigFile.model_validate(_fill_variables(data, workspace))
            )
        except ValidationError as invalid:
            raise ScenarioError(explain(invalid)) from None


def _fill_variables(data: dict[str, Json], workspace: Path) -> Json:
    """Substitute the variables in names, prompts and queries, wherever those are."""
    variables = Variables(workspace)

    def fill(part: Json, where: str) -> Json:
        if not isinstance(part, dict):
            return part
        texts = [key for key in part if key in _FILLED_AT_ONCE]
        return part | {key: variables.fill(part[key], f"{where}{key}") for key in texts}

    filled = fill(data, "") | {"llm": fill(data.get("llm"), "llm.")}
    if isinstance(models := data.get("llms"), list):
        filled["llms"] = [fill(each, f"llms[{at}].") for at, each in enumerate(models)]
    if isinstance(servers := data.get("mcp_servers"), dict):
        filled["mcp_servers"] = {
            name: fill(each, f"mcp_servers.{name}.") for name, each in servers.items()
        }
    return filled


def open_entry(entry: ModelEntry, config: Config) -> Model:
    """Open an entry's model, with its key from the entry, the environment or `.env`.

    The model sends schemas as it is given them, since each server has its own transformations.
    """
    where, variables = f"{config.origin}: {entry.title}", Variables(config.workspace)
    settings = {
        key: _check_setting(key, variables.fill(value, f"{where}: {key}"), f"{where}: {key}")
        for key, value in entry.settings.items()
        if value is not None and key not in IMAGE_OPTIONS
    }
    with errors_from(where):
        read_keep_images(entry.settings)
    if not settings.get("api_key"):
        settings["api_key"] = next(iter(_find_keys(entry.provider, variables)), None)
    return open_model(entry.name, transform_schemas=False, **{"retries": _RETRIES, **settings})


def collect_secrets(entries: Sequence[ModelEntry], config: Config) -> Secrets:
    """Collect every provider's key, in use or not: a tool that reads `.env` would see them all."""
    variables = Variables(config.workspace)
    keys = [key for provider in PROVIDERS for key in _find_keys(provider, variables)]
    named = [("key", key) for key in keys]
    for entry in entries:
        for setting, value in entry.settings.items():
            with suppress(ScenarioError):
                filled = variables.fill(value, setting)
                if setting == "api_key":
                    named.append((setting, str(filled)))
    return Secrets([*named, *variables.used.items()])


def _find_keys(provider: str, variables: Variables) -> list[str]:
    names = PROVIDERS[provider].key_variables if provider in PROVIDERS else ()
    return [key for name in names if (key := variables.get(name))]


def _check_setting(key: str, value: Json, where: str) -> Json:
    """Return a valid setting. A number may come as text, since variables stand only in strings."""
    if key in _RESERVED_SETTINGS:
        raise ScenarioError(f"{where}: not a model's setting; see label and schema_transformations")
    if key in _TEXT_SETTINGS and not isinstance(value, str):
        raise ScenarioError(f"{where}: expected text")
    if key in _NUMBER_SETTINGS and isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if key in _NUMBER_SETTINGS and type(value) not in (int, float):
        raise ScenarioError(f"{where}: expected a number")
    return value
