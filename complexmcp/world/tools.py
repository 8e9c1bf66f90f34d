"""A tool validates its arguments. A simulated one also runs its handler and writes the reply."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, NotRequired, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_json
from typing_extensions import TypedDict

from complexmcp.core.content import write_reply
from complexmcp.core.errors import ScenarioError, ToolError, did_you_mean
from complexmcp.core.trace import Traits
from complexmcp.core.values import Json
from complexmcp.world.server import Declaration, SimServer
from complexmcp.world.state import World

PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
MAX_REPLY_CHARS = 4_000_000
_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
_SCALARS = {"integer": (int,), "number": (int, float), "boolean": (bool,)}


class Tool(ABC):
    """A tool describes something that an agent can call, whichever backend executes it."""

    backend: ClassVar[str]
    """The name of the `ToolBackend` that executes it."""
    name: str
    server: str
    traits: Traits
    per_minute = 0
    """The rate limit that it declares, or 0."""
    hints: tuple[str | None, ...] = ()
    """Its own and its server's advice on errors."""
    in_process = False
    """True for a custom task's tool, whose state is real but which faults may stand in for."""
    slow = False
    """True if its work takes simulated time."""
    workers = 1000
    """How many slow calls its server works on at once."""
    depends_on: tuple[str, ...] = ()
    """The servers whose failure degrades its server."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"

    @property
    def plain_name(self) -> str:
        """Return its name without any system's. Fault rules and random draws go by this."""
        return self.name

    @property
    @abstractmethod
    def summary(self) -> str:
        """Return its description, without the advice that `hints` adds."""

    @property
    @abstractmethod
    def parameters(self) -> dict[str, bool]:
        """Return each argument's name, and whether it is required."""

    @property
    @abstractmethod
    def input_schema(self) -> dict[str, Json]: ...

    @property
    @abstractmethod
    def output_schema(self) -> dict[str, Json]: ...

    @property
    def required(self) -> set[str]:
        return {name for name, needed in self.parameters.items() if needed}

    @abstractmethod
    def validate(self, arguments_json: str, shown_as: Mapping[str, str] = {}) -> dict[str, Any]:
        """Return the arguments as the backend takes them, or raise a 400 that names each bad one.

        Every tool converts a value that spells the number or boolean it wants, such as "5" for 5.
        `shown_as` gives the names under which a schema change now lists some arguments.
        """


def convert_scalar(value: Json, wanted: Collection[str]) -> float | None:
    """Convert a value to one of these JSON Schema types as a simulated tool would, or give None."""
    for kind in (kind for name, kinds in _SCALARS.items() if name in wanted for kind in kinds):
        with suppress(ValidationError):
            return _scalar_adapter(kind).validate_json(to_json(value))
    return None


@cache
def _scalar_adapter(kind: type[float]) -> TypeAdapter[float]:
    return TypeAdapter(kind, config=_CONFIG)


class SimTool(Tool):
    """A simulated tool is a `SimServer`'s method, whose changes can be seen and undone.

    Validators and schemas are slow to build, so each is built when first needed.
    """

    backend = "simulated"

    def __init__(self, owner: type[SimServer], method: Callable[..., Any]) -> None:
        self._declare(owner, method, method.declaration)  # type: ignore[attr-defined]
        self.name = method.__name__ if owner.standalone else f"{owner.name}_{method.__name__}"
        if not PORTABLE_NAME.fullmatch(self.name):
            raise ScenarioError(f"tool {self.name}: a name must match {PORTABLE_NAME.pattern}")
        if not self.summary:
            raise ScenarioError(f"tool {self.name}: it needs a docstring, to be its description")

    def _declare(
        self, owner: type[SimServer], method: Callable[..., Any], declared: Declaration
    ) -> None:
        self.owner = owner
        self.method = method
        self.declared = declared
        self.server = owner.name
        self.traits = declared.traits
        self.per_minute = declared.per_minute or owner.per_minute
        self.hints = declared.hint, owner.hint
        self.slow = inspect.isgeneratorfunction(method)
        self.workers = owner.workers
        self.depends_on = owner.depends_on

    @cached_property
    def summary(self) -> str:
        return " ".join((self.method.__doc__ or "").split())

    @cached_property
    def parameters(self) -> dict[str, bool]:
        return {each.name: each.default is each.empty for each in _parameters_of(self.method)}

    @cached_property
    def input_schema(self) -> dict[str, Json]:
        return inline_json_schema(self._arguments)

    @cached_property
    def output_schema(self) -> dict[str, Json]:
        return inline_json_schema(reply_adapter(self.method))

    @cached_property
    def _arguments(self) -> TypeAdapter[dict[str, Any]]:
        hints = get_type_hints(self.method, include_extras=True)
        return arguments_adapter(_parameters_of(self.method), hints)

    def validate(self, arguments_json: str, shown_as: Mapping[str, str] = {}) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = self._arguments.validator.validate_json(arguments_json)
        except ValidationError as invalid:
            problems = [self._explain(each, shown_as) for each in invalid.errors()[:5]]
            raise ToolError(400, f"Invalid arguments: {'; '.join(problems)}") from None
        return arguments

    def run(self, world: World, arguments: dict[str, Any]) -> str:
        """Run the tool to its end, moving the world's own time for any slow work.

        The reply is JSON text, so it shares no object with the world.
        """
        work = self.work(world, arguments)
        try:
            while True:
                world.time.now_s += next(work)
        except StopIteration as done:
            reply_json: str = done.value
            return reply_json

    def work(self, world: World, arguments: dict[str, Any]) -> Generator[float, None, str]:
        """Yield the seconds of work, and return the reply. A refusal undoes the tool's writes."""
        if self.server in world.down_servers:
            raise ToolError(503, f"The {self.server} server is down until further notice.")
        key = self.name, arguments.get("idempotency_key") or ""
        if key in world.answered:
            return _repeat_reply(arguments, *world.answered[key])
        mark = len(world.journal)
        try:
            reply = self.method(self.make_server(self.world_in(world)), **arguments)
            while self.slow:
                seconds = next(reply)
                if len(world.journal) > mark:
                    raise TypeError(f"{self.name} may write only after its last yield")
                yield seconds
                mark = len(world.journal)
        except StopIteration as done:
            if not self.slow:
                raise
            reply = done.value
        except ToolError:
            world.undo_since(mark)
            raise
        if len(world.journal) > mark and not self.traits.writes:
            raise TypeError(f"{self.name} changed state, so it needs @tool(writes=True)")
        reply_json = write_reply(reply)
        if len(reply_json) > MAX_REPLY_CHARS:
            world.undo_since(mark)
            problem = f"The reply is over {MAX_REPLY_CHARS:,} characters."
            raise ToolError(422, problem, advice="Ask for less.")
        if key[1]:
            world.answered[key] = arguments, reply_json
        return reply_json

    def make_server(self, world: World) -> SimServer:
        return self.owner(world)

    def world_in(self, world: World) -> World:
        """Return the part of the world that holds this tool's data."""
        return world

    def _explain(self, error: ErrorDetails, shown_as: Mapping[str, str]) -> str:
        if error["type"] == "json_invalid":
            return "they hold text that is not valid Unicode, or a number that is too long"
        if not error["loc"]:
            return "they must be a JSON object"
        first, *rest = map(str, error["loc"])
        first = shown_as.get(first, first)
        where = ".".join([first, *rest])[:80]
        if error["type"] == "extra_forbidden" and not rest:
            names = [shown_as.get(name, name) for name in self.parameters]
            advice = did_you_mean(first, names) if names else "this tool takes none"
            return f'unknown argument "{first[:80]}" ({advice})'
        if error["type"] == "missing":
            return f'missing argument "{where}"'
        return f'"{where}": {error["msg"]}'


def _repeat_reply(arguments: object, first_arguments: object, reply_json: str) -> str:
    if arguments != first_arguments:
        raise ToolError(422, "That idempotency key was already used with other arguments.")
    return reply_json


def tools_of(server: type[SimServer]) -> list[SimTool]:
    methods = inspect.getmembers(server, lambda member: hasattr(member, "declaration"))
    return [SimTool(server, method) for _, method in methods]


def _parameters_of(method: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(method).parameters.values())[1:]


def arguments_adapter(
    parameters: Iterable[inspect.Parameter], hints: Mapping[str, Any]
) -> TypeAdapter[dict[str, Any]]:
    """Build a function's validator. A string in `Annotated[...]` describes its argument."""
    arguments: dict[str, Any] = {}
    for parameter in parameters:
        hint = hints[parameter.name]
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        for note in notes:
            if isinstance(note, str):
                hint = Annotated[hint, Field(description=note)]
        if isinstance(field := parameter.default, FieldInfo):
            hint = Annotated[hint, field]
            hint = hint if field.is_required() else NotRequired[hint]
        elif parameter.default is not parameter.empty:
            hint = NotRequired[Annotated[hint, Field(default=parameter.default)]]
        arguments[parameter.name] = hint
    make_typed_dict: Any = TypedDict
    return TypeAdapter(with_config(_CONFIG)(make_typed_dict("Arguments", arguments)))


def reply_adapter(method: Callable[..., Any]) -> TypeAdapter[Any]:
    reply = get_type_hints(method, include_extras=True)["return"]
    return TypeAdapter(get_args(reply)[-1] if inspect.isgeneratorfunction(method) else reply)


class _UntitledSchema(GenerateJsonSchema):
    """This generator leaves out titles, which only repeat names and use up a model's context."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value


def inline_json_schema(adapter: TypeAdapter[Any]) -> dict[str, Json]:
    """Return a schema with its references inlined, since some providers refuse them.

    As a result, no record may contain itself.
    """
    schema = adapter.json_schema(schema_generator=_UntitledSchema)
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
