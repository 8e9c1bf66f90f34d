"""From a typed method to the validator of its arguments and to its JSON Schemas."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from complexmcp.values import Json

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)


def parameters(method: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(method).parameters.values())[1:]


def arguments_adapter(method: Callable[..., Any]) -> TypeAdapter[dict[str, Any]]:
    """A plain string in `Annotated[...]` becomes the argument's description."""
    hints = get_type_hints(method, include_extras=True)
    arguments: dict[str, Any] = {}
    for parameter in parameters(method):
        hint = hints[parameter.name]
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        for note in notes:
            if isinstance(note, str):
                hint = Annotated[hint, Field(description=note)]
        if parameter.default is not parameter.empty:
            hint = NotRequired[Annotated[hint, Field(default=parameter.default)]]
        arguments[parameter.name] = hint
    make_typed_dict: Any = TypedDict
    return TypeAdapter(with_config(_CONFIG)(make_typed_dict("Arguments", arguments)))


def reply_adapter(method: Callable[..., Any]) -> TypeAdapter[Any]:
    reply = get_type_hints(method, include_extras=True)["return"]
    return TypeAdapter(get_args(reply)[-1] if inspect.isgeneratorfunction(method) else reply)


class _Untitled(GenerateJsonSchema):
    """Titles repeat the names, at a cost in every model's context."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def json_schema(adapter: TypeAdapter[Any]) -> dict[str, Json]:
    """The schema without references, which some providers refuse. So no record may recurse."""
    schema = adapter.json_schema(schema_generator=_Untitled)
    definitions = schema.pop("$defs", {})

    def inline(node: Json) -> Json:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            node = definitions[node["$ref"].rpartition("/")[2]] | node
        named = isinstance(node.get("title"), str)
        dropped = ("$ref", "title", "description") if named else ()
        return {key: inline(value) for key, value in node.items() if key not in dropped}

    return dict(inline(schema))
