"""Whatever text we parse ourselves gives a value or a `ScenarioError`, and never a crash."""

import json
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario, with_changes
from complexmcp.cli.sweep import parse_seeds
from complexmcp.core.values import canonical
from complexmcp.llm import factory
from complexmcp.llm.call_formats import parse_react
from complexmcp.llm.schemas import PROVIDERS, SchemaError, convert_schema, lint
from complexmcp.scenario.load import parse_yaml
from complexmcp.tasks.answers import AnswerField, parse_answer
from complexmcp.terminal.options import parse_assignment


def fragments(*pieces):
    """Generate text that is mostly made of a grammar's own pieces."""
    return st.lists(st.sampled_from([*pieces, *" \n\0é²٣"]), max_size=8).map("".join)


def nested(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=10,
    )


FLOATS = st.floats(allow_nan=False, allow_infinity=False)
SCALARS = st.none() | st.booleans() | st.integers() | FLOATS
TEXT = st.text(max_size=8) | fragments(
    *'{}"\\,', "\nAction: x", "Final Answer:", "2026-03-01", "1e999"
)
VALUES = nested(SCALARS | TEXT, TEXT)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=3)
YAML = fragments(
    *"[]{},'\"-?|>#=_.01", ": ", "&a ", "*a", "<<: ", "0x", "0o", '"\\U', "FFFFFFFF", "kind",
    *(f"!!{tag} " for tag in ("int", "float", "bool", "set", "omap", "binary", "timestamp", "map")),
)  # fmt: skip


@given(OBJECTS, fragments("{x}", "}", "```json", "So:"), st.sampled_from([None, 2]))
def test_an_object_amid_prose_is_the_answer(answer, prose, indent):
    assert parse_answer(prose + json.dumps(answer, indent=indent) + prose) == answer


@given(fragments(*'{}[]":,\\1', '{"a":', "NaN", "9" * 5000, "[" * 5000) | VALUES)
def test_no_stray_answer_is_accepted(answer):
    expected = {"id": "k-9", "text": "k-9", "number": 0.123, "date": "1999-01-02"}
    for value in [answer, *(parse_answer(answer) or {}).values()]:
        assert not any(AnswerField("a", *each).accepts(value) for each in expected.items())


@given(st.lists(OBJECTS.map(json.dumps), min_size=1, max_size=3), st.sampled_from(["", "```"]))
def test_react_finds_each_call_whatever_its_arguments_say(calls, fence):
    text = "".join(f"Thought: so\nAction: t\nAction Input: {fence}{c}{fence}\n" for c in calls)
    assert parse_react(text).calls == tuple(("t", each) for each in calls)


@given(fragments(*'{}"*:', "Action:", "Action Input:", "Observation:", "Final Answer:", "[" * 5000))
def test_react_keeps_a_beginning_of_any_text(text):
    assert text.startswith(parse_react(text).kept)


@given(VALUES)
def test_a_value_written_as_json_is_read_back_as_yaml(value):
    assert parse_yaml(canonical(value), "arguments") == value


TOP_KEYS = [key for key in cm.Scenario.model_fields if key not in ("catalogues", "mcp_servers")]
INNER_KEYS = ["faults[0].kind", "faults[0].tools", "faults[0].rate", "limits.calls", "limits.x.y"]
KEYS = st.sampled_from(TOP_KEYS + INNER_KEYS) | fragments(".", "[0]", "9" * 5000, "faults", "tasks")


@given(KEYS, YAML | VALUES.map(json.dumps))
def test_any_set_option_is_applied_or_refused(key, value):
    compiled = resolve_scenario({"tasks": "find-file", "faults": {"kind": "slow", "rate": 0.1}})
    with suppress(cm.ScenarioError):
        assert (
            with_changes(compiled, dict([parse_assignment(f"{key}={value}")])).arguments[-2]
            == "--set"
        )


@given(fragments(*"0179,-", "train:", "9" * 18, "9" * 5000))
def test_any_seeds_option_is_a_bounded_list_or_refused(text):
    with suppress(cm.ScenarioError):
        assert len(parse_seeds(text)) <= 1_000_000


@given(fragments(*',="[]{}1', ",k=", ",design=", "react", ",label=", ",base_url=", "//", ",top-p="))
@example(",base_url=//[")
@example(",stop=" + "[" * 5000)
def test_an_agent_spec_is_refused_or_survives_being_written_out(text):
    try:
        agent = factory.parse(f"openai:m{text}")
    except cm.ScenarioError:
        return
    assert factory.parse(agent.argument.removeprefix("llm:")) == agent


KEYWORDS = """type properties required items prefixItems additionalProperties anyOf oneOf allOf not
enum const $ref $defs minimum exclusiveMinimum maxLength pattern format default description a"""
WORDS = ["object", "array", "string", "integer", "null", "a", "(", "#", "#/properties/a"]
SCHEMA_PARTS = nested(SCALARS | st.sampled_from(WORDS), st.sampled_from(KEYWORDS.split()))


@given(st.dictionaries(st.sampled_from(KEYWORDS.split()), SCHEMA_PARTS, max_size=4), st.booleans())
def test_any_schema_is_refused_or_converts_to_one_that_is_accepted(part, at_top):
    schema = part if at_top else {"type": "object", "properties": {"a": part}}
    for provider in PROVIDERS:
        with suppress(SchemaError):
            assert lint("tool", convert_schema(schema, provider), provider) == []
