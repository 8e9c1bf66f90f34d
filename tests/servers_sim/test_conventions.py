"""What must hold of every tool and recipe in the catalogue. `make proof` tries more seeds."""

import json
import os
import re

import jsonschema
import pytest

import complexmcp as cm
from complexmcp.core.values import leaves
from complexmcp.tasks.catalogue import load_installed
from tests.agents import scenario
from tests.sandbox import Sandbox

CATALOGUE = load_installed()
TOOLS = CATALOGUE.toolbox.tools
ID = re.compile(r"[A-Z]{2,5}-\d{6,7}")
SEEDS = range(max(50, int(os.environ.get("COMPLEXMCP_SEEDS", "0"))))


@pytest.fixture(scope="module", params=CATALOGUE.recipes)
def tasks(request):
    """One recipe's task for each seed."""
    return [CATALOGUE.task(request.param, seed) for seed in SEEDS]


def required(tool):
    return {name for name, needed in tool.parameters.items() if needed}


def sentences_of_descriptions():
    texts = {text for tool in TOOLS.values() for text in (tool.summary, *tool.hints) if text}
    return [sentence for text in sorted(texts) for sentence in text.split(". ")]


def test_every_tool_has_a_description_of_its_own():
    assert len({tool.summary for tool in TOOLS.values()}) == len(TOOLS)


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"kind": "schema_drift", "change": "rename_argument"}, 400),
        ({"kind": "interference", "change": "permission"}, 403),
        ({"kind": "tool_removed"}, 404),
        ({"kind": "interference", "change": "edit"}, 409),
    ],
)
def test_no_description_gives_one_meaning_to_a_status_that_a_fault_also_sends(fault, status):
    episode = cm.run(scenario("cheapest-shipping", fault | {"rate": 1}), agent="oracle", seed=0)
    assert status in [call.status for call in episode.calls if call.fault_hit]
    for sentence in sentences_of_descriptions():
        if str(status) in sentence:
            assert re.match(r"If a 4\d\d\b|A 4\d\d can mean", sentence), sentence


def test_advice_against_retrying_depends_on_what_the_error_says():
    against = re.compile(r"(not|never) (retry|resend|try again)|retrying will not", re.IGNORECASE)
    advice = list(filter(against.search, sentences_of_descriptions()))
    assert advice
    assert [sentence for sentence in advice if not sentence.startswith("If a 4")] == []


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_has_object_schemas_and_partners_that_fit_it(name):
    tool = TOOLS[name]
    for schema in (tool.input_schema, tool.output_schema):
        jsonschema.Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object"
    if tool.traits.writes and not tool.owner.standalone:
        read_back = TOOLS[tool.traits.read_back]
        assert not read_back.traits.writes
        assert required(read_back) <= required(tool)
    if tool.declared.fallback_for:
        original = TOOLS[tool.declared.fallback_for]
        assert original.server != tool.server or (original.slow and tool.traits.poll_s)
        assert original.parameters == tool.parameters
        assert set(original.output_schema["properties"]) <= set(tool.output_schema["properties"])
    if tool.declared.batch_of:
        assert TOOLS[tool.declared.batch_of].server == tool.server


def test_a_description_gives_away_no_tool_and_no_id_that_must_be_found(tasks):
    for seed, task in enumerate(tasks):
        found = {value for step in task.steps for value in step.yields if ID.fullmatch(str(value))}
        assert not [name for name in (*task.tools, *found) if name in task.description], seed


def test_every_id_in_a_golden_call_is_in_the_description_or_comes_from_a_reply(tasks):
    for seed, task in enumerate(tasks):
        for step in task.steps:
            handed = [each.value for edge in task.edges_into[step.id] for each in edge.passed]
            known = f"{task.description} {handed}"
            assert all(key in known for key in ID.findall(step.arguments_json)), (seed, step)


def test_golden_replies_fit_their_schemas_and_each_write_shows_in_its_read_back(tasks):
    for seed, task in enumerate(tasks[:15]):
        sandbox = Sandbox(seed)
        for step in task.steps:
            read_back = TOOLS.get(step.traits.read_back)
            shared = {
                k: v for k, v in step.arguments.items() if read_back and k in required(read_back)
            }
            before = read_back and sandbox.attempt(read_back.name, **shared)
            reply = sandbox.call(step.tool, **step.arguments)
            assert reply == json.loads(step.reply_json)
            # The true reply has an image's facts where the agent's has a placeholder.
            shown = reply | {"image": "[image 1]"} if "image" in reply else reply
            jsonschema.Draft202012Validator(TOOLS[step.tool].output_schema).validate(shown)
            if read_back:
                after = sandbox.attempt(read_back.name, **shared)
                assert after != before, (seed, step)
                assert set(step.yields) <= set(leaves(after)), (seed, step)
            for fallback in step.fallbacks:
                assert reply.items() <= sandbox.call(fallback, **step.arguments).items()


def test_no_one_answer_is_right_on_many_seeds(tasks):
    answers = [json.dumps(task.expected_answer) for task in tasks[:50]]
    assert max(map(answers.count, answers)) <= 2
