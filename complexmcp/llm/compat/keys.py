"""From a config's entry to a model, with its key from the entry, the environment or `.env`."""

import json
from collections.abc import Sequence
from contextlib import suppress

from complexmcp.errors import ScenarioError
from complexmcp.llm.compat.config import Config, ModelEntry
from complexmcp.llm.models import Model, open_model
from complexmcp.llm.models.providers import PROVIDERS
from complexmcp.values import Json
from complexmcp.wire.secrets import Secrets
from complexmcp.wire.variables import Variables

_RETRIES = 2
"""Fewer than in a sweep, since somebody is waiting."""

_TEXTS = ("api_key", "base_url")
_NUMBERS = ("temperature", "top_p", "max_tokens", "seed", "retries", "backoff_s", "timeout_s")
_OURS = ("name", "transform_schemas", "remove_fields")


def open_entry(entry: ModelEntry, config: Config) -> Model:
    """It sends schemas as it is given them, since each server has its own transformations."""
    where, variables = f"{config.origin}: {entry.title}", Variables(config.workspace)
    settings = {
        key: _checked(key, variables.fill(value, f"{where}: {key}"), f"{where}: {key}")
        for key, value in entry.settings.items()
        if value is not None
    }
    if not settings.get("api_key"):
        settings["api_key"] = next(iter(_usual_keys(entry.provider, variables)), None)
    return open_model(entry.name, transform_schemas=False, **{"retries": _RETRIES, **settings})


def secrets_of(entries: Sequence[ModelEntry], config: Config) -> Secrets:
    """Every provider's key, in use or not: a tool that reads `.env` would come across them all."""
    variables = Variables(config.workspace)
    keys = [key for provider in PROVIDERS for key in _usual_keys(provider, variables)]
    named = [("key", key) for key in keys]
    for entry in entries:
        for setting, value in entry.settings.items():
            with suppress(ScenarioError):
                filled = variables.fill(value, setting)
                if setting == "api_key":
                    named.append((setting, str(filled)))
    return Secrets([*named, *variables.used.items()])


def _usual_keys(provider: str, variables: Variables) -> list[str]:
    names = PROVIDERS[provider].key_variables if provider in PROVIDERS else ()
    return [key for name in names if (key := variables.get(name))]


def _checked(key: str, value: Json, where: str) -> Json:
    """A number may come as text, since a variable can stand only inside a string."""
    if key in _OURS:
        raise ScenarioError(f"{where}: not a model's setting; see label and schema_transformations")
    if key in _TEXTS and not isinstance(value, str):
        raise ScenarioError(f"{where}: expected text")
    if key in _NUMBERS and isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if key in _NUMBERS and type(value) not in (int, float):
        raise ScenarioError(f"{where}: expected a number")
    return value
