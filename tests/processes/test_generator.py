import sys
from collections import Counter
from statistics import correlation

import pytest

import complexmcp as cm
from complexmcp.cli import main
from complexmcp.processes.constructs import CONSTRUCTS, MAX_ACTIVITIES, MAX_DEPTH
from complexmcp.processes.expressions import parse_expression
from complexmcp.processes.generator import generate_diagram
from complexmcp.processes.reader import read_diagram
from complexmcp.processes.soundness import check_soundness, choose_pool
from complexmcp.processes.writer import write_xml


def list_tasks(diagram):
    return [node for node in diagram.nodes if node.kind == "task"]


def find_constructs(diagram):
    """Return the constructs that a diagram shows, judging by its elements alone."""
    found = {"pool"} if diagram.message_flows else set()
    for node in diagram.nodes:
        found |= {node.trigger, node.kind} - {"pool"}
        found |= {"call_activity"} if node.tag == "callActivity" else set()
        found |= {"event_subprocess"} if node.is_event_subprocess else set()
        found |= {"compensation"} if node.handler else set()
        if node.loop:
            found.add("loop" if node.loop.kind == "standard" else "multi_instance")
        if any(node.id in diagram.find_reachable(it) for it in diagram.list_successors(node.id)):
            found.add("loop")
    return found & {*CONSTRUCTS}


def run_oracle(process, seed, **keys):
    return cm.run({"tasks": [{"process": process, **keys}]}, agent="oracle", seed=seed)


@pytest.mark.parametrize("activities", [1, 2, 3, 4, 7, 30])
def test_a_diagram_has_exactly_its_number_of_tasks_each_with_its_own_name(activities):
    for seed in range(8):
        tasks = list_tasks(generate_diagram(seed, activities=activities, depth=1 + seed % 4))
        assert len(tasks) == len({task.name for task in tasks}) == activities


def test_a_seed_repeats_its_diagram_however_the_constructs_are_listed():
    assert generate_diagram(1) == generate_diagram(1, constructs={*CONSTRUCTS})
    assert generate_diagram(1).nodes != generate_diagram(2).nodes


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_a_construct_alone_appears_is_sound_and_is_carried_out(construct):
    seed, shape = CONSTRUCTS.index(construct), {"activities": 7, "constructs": [construct]}
    diagram = generate_diagram(seed, **shape)
    assert construct in find_constructs(diagram)
    assert check_soundness(diagram, choose_pool(diagram, None)) == []
    assert run_oracle(shape, seed).metrics.conformance == 1


def test_constructs_that_are_not_asked_for_are_absent():
    assert find_constructs(generate_diagram(0, activities=30, constructs=[])) == set()
    wanted = {"parallel", "timer", "subprocess"}
    assert find_constructs(generate_diagram(0, activities=30, constructs=wanted)) == wanted


@pytest.mark.parametrize("depth", [1, 2, 3, 5])
def test_a_large_diagram_nests_as_deep_as_asked_and_no_deeper(depth):
    diagram = generate_diagram(0, activities=40, depth=depth, constructs=["subprocess"])

    def count_holders(node):
        return 1 + count_holders(diagram[node.parent]) if node.parent else 0

    assert max(map(count_holders, list_tasks(diagram))) == depth + 1  # The pool holds them all.


@pytest.mark.parametrize("seed", range(4))
def test_a_mix_of_all_constructs_is_sound_and_is_carried_out(seed):
    diagram = generate_diagram(seed, activities=24)
    assert check_soundness(diagram, choose_pool(diagram, None)) == []
    episode = run_oracle({"activities": 24}, seed, cases=2)
    assert episode.metrics.success and episode.metrics.score == 1


def test_no_task_is_due_more_than_three_times_however_deep_the_loops():
    shape = {"activities": 20, "depth": 5, "constructs": ["loop", "multi_instance"]}
    calls = [Counter(call.tool for call in run_oracle(shape, seed).calls) for seed in range(4)]
    assert max(count for each in calls for count in each.values()) == 3


def test_names_ids_and_places_in_the_file_give_no_hint_of_the_order():
    diagram = generate_diagram(0, activities=200, constructs=[])
    tasks = list_tasks(diagram)
    steps_left = [diagram.distances[task.id] for task in tasks]
    for key in (lambda it: it.name, lambda it: len(it.name), lambda it: it.id, tasks.index):
        ranked = sorted(tasks, key=key)
        # By chance alone, the correlation has a standard deviation of 1 / sqrt(200), or 0.07.
        assert abs(correlation(steps_left, [ranked.index(task) for task in tasks])) < 0.25


def test_every_branch_of_a_decision_has_its_own_label_and_some_have_simple_conditions():
    diagram = generate_diagram(0, activities=100)
    gateways = (node for node in diagram.nodes if node.kind in ("exclusive", "inclusive"))
    splits = [flows for node in gateways if len(flows := diagram.outgoing[node.id]) > 1]
    assert all(len({flow.name for flow in flows} - {""}) == len(flows) for flows in splits)
    conditions = [flow.condition for flow in diagram.flows if flow.condition is not None]
    assert conditions and all(map(parse_expression, conditions))


def test_the_largest_diagram_can_be_read_back_from_its_file():
    diagram = generate_diagram(0, activities=MAX_ACTIVITIES, depth=MAX_DEPTH)
    read = read_diagram(write_xml(diagram, with_layout=False).encode(), "large")
    assert read.by_id == diagram.by_id
    assert {*read.flows} == {*diagram.flows}


@pytest.mark.parametrize("seed", range(3))
def test_the_written_file_gives_the_same_episode_as_the_entry(seed, tmp_path, monkeypatch):
    path = tmp_path / "written.bpmn"
    line = f"complexmcp process --activities 20 --depth 2 --seed {seed} --out"
    monkeypatch.setattr(sys, "argv", [*line.split(), str(path)])
    with pytest.raises(SystemExit, match="0"):
        main()
    from_file, generated = run_oracle(path, seed), run_oracle({"activities": 20, "depth": 2}, seed)
    assert from_file.task.description == generated.task.description
    assert [(it.tool, it.text) for it in from_file.calls] == [
        (it.tool, it.text) for it in generated.calls
    ]


def test_a_sweep_varies_the_size():
    key, scenario = "tasks[0].process.activities", {"tasks": [{"process": {"constructs": []}}]}
    df = cm.sweep(scenario, agents=["oracle"], seeds=[0], vary={key: [3, 6]}, workers=0).df
    assert dict(zip(df[key], df["task"], strict=True)) == {3: "process-3", 6: "process-6"}
    assert df["success"].all(skipna=False)


def test_the_bundled_scenario_has_four_sizes_and_a_new_diagram_for_each_seed():
    diagrams = [cm.make_task("processes", seed=seed).process.diagram for seed in range(5)]
    assert [len(list_tasks(each)) for each in diagrams] == [8, 15, 30, 60, 8]
    assert diagrams[0].nodes != diagrams[4].nodes


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"process": {"activities": 0}}, r"process\.activities: 0 is too small"),
        ({"process": {"constructs": ["paralel"]}}, 'did you mean "parallel"'),
        ({"process": 30}, "expected a BPMN file's path, or"),
        ({"process": {}, "pool": "Bank"}, "pool: it needs a file"),
    ],
)
def test_a_bad_entry_is_refused_with_its_key(entry, message):
    with pytest.raises(cm.ScenarioError, match=message):
        cm.make_task({"tasks": [entry]}, seed=0)
