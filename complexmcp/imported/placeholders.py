"""MCP-Universe's `{{VAR}}`. Upstream renders these with Jinja; here no template code runs."""

import re
from collections.abc import Mapping

from complexmcp.values import Json, leaves

_VARIABLE = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}", re.ASCII)


def variables_in(value: Json) -> list[str]:
    return [name for text in _texts(value) for name in _VARIABLE.findall(text)]


def has_template_code(value: Json) -> bool:
    return any(re.search(r"\{[{%#]", _VARIABLE.sub("", text)) for text in _texts(value))


def filled(value: Json, variables: Mapping[str, str]) -> Json:
    """An unknown variable remains. Newlines change as under Jinja, since values are compared."""
    if isinstance(value, list):
        return [filled(each, variables) for each in value]
    if isinstance(value, dict):
        return {key: filled(each, variables) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    text = re.sub(r"\r\n?", "\n", value).removesuffix("\n")
    return _VARIABLE.sub(lambda found: variables.get(found[1], "{{ " + found[1] + " }}"), text)


def _texts(value: Json) -> list[str]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, str)]
