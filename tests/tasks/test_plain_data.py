"""A task is plain data: it can be pickled and stored, its script included."""

import copy
import json
import math
import pickle
import sys
import zlib
from operator import gt

import pytest

import complexmcp as cm
from complexmcp.authoring import derive, prose, template
from complexmcp.store.records import Key, pack_episode, unpack
from complexmcp.tasks.catalogue import Catalogue, load_installed
from complexmcp.tasks.expressions import (
    StepReply,
    dump_expressions,
    lift,
    load_expressions,
    require_values,
)
from complexmcp.tasks.functions import find_function

WRITTEN = {
    "name": "count-carriers",
    "prompt": "Which is the first carrier?",
    "answer": {"found": True},
    "steps": [{"tool": "logistics_list_carriers"}],
}
ENTRIES = [
    *sorted(load_installed().recipes),
    *({"generate": {"steps": steps}} for steps in (1, 5, 20, 60)),
    {"generate": {"steps": 30, "width": 2}},
    WRITTEN,
]


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def through_json(expression):
    [loaded] = load_expressions(json.loads(json.dumps(dump_expressions([expression]))))
    return loaded


def through_the_store(episode):
    record = pack_episode(episode, Key("{}", episode.seed, 0, '"idle"', 0), {})
    task, trace = (json.loads(zlib.decompress(each)) for each in (record.task, record.trace))
    return unpack(episode.scenario, json.loads(record.row_json), task, trace).task


round_trips = pytest.mark.parametrize("round_trip", [through_pickle, through_json])


@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_a_pickled_or_stored_task_is_the_original_and_its_script_gives_the_golden_path(entry):
    for seed in range(4):
        episode = cm.run({"tasks": [entry]}, agent="idle", seed=seed)
        task = episode.task
        replies = {step.id: json.loads(step.reply_json) for step in task.steps}
        for loaded in (through_pickle(task), through_the_store(episode)):
            assert (loaded, loaded.script, loaded.counters) == (task, task.script, task.counters)
            for step in task.steps:
                assert loaded.script.arguments[step.id].evaluate(replies) == step.arguments
            assert loaded.script.answer.evaluate(replies) == task.expected_answer

        # So the script can follow other replies too.
        nodes = dump_expressions([task.script.answer, *task.script.arguments.values()])["nodes"]
        assert all(name and find_function(name) for kind, name, *_ in nodes if kind == "derived")


def test_the_store_keeps_a_tasks_contended_counters():
    episodes = (cm.run("outsiders", agent="idle", seed=seed) for seed in range(20))
    episode = next(each for each in episodes if each.task.counters)
    assert through_the_store(episode).counters == episode.task.counters


def parts(*sizes):
    items = [{"id": f"P{size}", "size": size, "odd": size % 2 == 1} for size in sizes]
    return {"items": items, "note": f"See ticket {sum(sizes)}."}


@round_trips
def test_every_kind_of_node_follows_other_replies_after_a_round_trip(round_trip):
    reply = StepReply("s1", parts(1, 2, 3))
    items = reply["items"]
    expression = lift(
        {
            "first two": items[:2].each("id"),
            "odd": items.having(odd=True).each("size"),
            "even": items.where(odd=False)["id"].chosen_by(reply["note"]),
            "ends": [items.smallest("size")["id"], items.largest("size")["id"], None],
            "ticket": derive(int, reply["note"].extract(r"\d+")),
            "text": template("{a}: {b}", a=items.each("id"), b=prose("{c}!", c=1)),
        }
    )
    assert round_trip(expression) == expression
    assert round_trip(expression).evaluate({"s1": parts(9, 5, 4)}) == {
        "first two": ["P9", "P5"],
        "odd": [9, 5],
        "even": "P4",
        "ends": ["P4", "P9", None],
        "ticket": 18,
        "text": "P9, P5, P4: 1!",
    }


def test_expressions_with_one_value_differ_if_they_come_by_it_differently():
    one, other = StepReply("s1", {"a": 1, "b": 1}), StepReply("s2", {"a": 1, "b": 1})
    assert len({one["a"], one["a"], one["b"], other["a"], lift(1)}) == 4
    assert derive(min, one["a"], 1) != derive(max, one["a"], 1)
    assert prose("x") != template("x")


def double(number):
    return 2 * number


@round_trips
def test_a_built_in_or_a_catalogues_function_is_kept_by_name(round_trip):
    Catalogue([sys.modules[__name__]])
    number = StepReply("s1", 3)
    expression = lift([derive(gt, number, 4), derive(double, number)])
    assert round_trip(expression).evaluate({"s1": 5}) == [True, 10]


@round_trips
@pytest.mark.parametrize("function", [lambda number: number * 2, math.factorial])
def test_any_other_function_keeps_only_its_recorded_result(round_trip, function):
    live = derive(function, StepReply("s1", 3))
    assert live.evaluate({"s1": 4}) == copy.deepcopy(live).evaluate({"s1": 4}) == function(4)
    assert round_trip(live) == live
    assert round_trip(live).evaluate({"s1": 3}) == 6
    with pytest.raises(LookupError, match="other inputs than it recorded"):
        round_trip(live).evaluate({"s1": 4})


@pytest.mark.parametrize(
    "name",
    [
        "repr",
        "builtins:repr",
        "json:dumps",
        "colorsys:rgb_to_hsv",
        "complexmcp.core.user_code:one_line",
        f"{__name__}:find_function",  # A catalogue imports it, but from another package.
        f"{__name__}:StepReply",
    ],
)
def test_a_stored_name_neither_imports_nor_calls_anything_else(name, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    nodes = [["reply", "s1", 1, []], ["derived", name, "recorded", [0]]]
    [expression] = load_expressions({"roots": [1], "nodes": nodes})
    assert expression.evaluate({"s1": 1}) == "recorded"
    with pytest.raises(LookupError, match="cannot call"):
        expression.evaluate({"s1": 2})
    assert "colorsys" not in sys.modules


@round_trips
def test_a_written_answer_is_given_only_if_each_reply_holds_its_values(round_trip):
    answer = round_trip(require_values({"city": "Oslo"}, {"s1": ["C-1", 7], "s2": []}))
    assert answer.evaluate({"s1": {"text": "C-1 has 7."}, "s2": None}) == {"city": "Oslo"}
    for replies in ({"s1": {"text": "C-1 has 8."}, "s2": None}, {"s1": ["C-1", 7]}):
        with pytest.raises(LookupError):
            answer.evaluate(replies)
