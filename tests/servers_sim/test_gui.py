"""The back-office application, its faults and its jobs. COMPLEXMCP_SEEDS=100 makes it thorough."""

import json
import os
import re
from itertools import combinations

import pytest

import complexmcp as cm
from complexmcp.authoring import InitialState, ToolError, World
from servers_sim.erp import Erp, Wanted, customers, orders, products
from servers_sim.gui.widgets import HEIGHT, WIDTH
from servers_sim.gui.window import Window
from tests.agents import agent_of

SEEDS = range(int(os.environ.get("COMPLEXMCP_SEEDS", "1")))
KINDS = ("slow_load", "pop_up", "layout_shift", "session_expiry", "double_submit")
DOUBLE = {"kind": "gui_double_submit"}


def scenario(job, level=1, *faults):
    return {"tasks": [{"job": job, "level": level}], "think_s": 3, "faults": list(faults)}


def find(window, label):
    return next(it for it in window.frame.widgets if it.label == label and it.command)


def click(window, label):
    box = find(window, label).box
    window.click(box.left + 2, box.top + box.height - 2)


def shown(window, role):
    return [it for it in window.frame.widgets if it.role == role]


def open_first(seed, tab):
    """Return a world, and a window on the first record of a list."""
    world = World(InitialState(seed))
    window = Window(world)
    click(window, tab)
    window.click(*shown(window, "row")[0].box[:2])
    return world, window


def fill(window, **values):
    for label, value in values.items():
        click(window, label)
        window.press("Ctrl+A")
        window.type(value)
        window.press("Escape")


@pytest.mark.parametrize("seed", range(8))
def test_every_control_is_on_the_screen_and_overlaps_no_other(seed):
    _, window = open_first(seed, "Customers")
    for label in ("New order", "Discard", "Change tier", "Orders", "Products", "Inbox"):
        boxes = [it.box for it in window.frame.widgets if it.command]
        assert all(it.left + it.width <= WIDTH and it.top + it.height <= HEIGHT for it in boxes)
        for one, other in combinations(boxes, 2):
            assert not one.contains(other.left + 1, other.top + 1)
        click(window, label)


def test_the_seed_moves_the_tabs_and_the_columns():
    windows = [open_first(seed, "Customers")[1] for seed in range(8)]
    assert len({find(it, "Inbox").box for it in windows}) > 3
    assert len({tuple(cell.text for cell in shown(it, "header")[0].cells) for it in windows}) > 3


def test_a_form_writes_what_the_api_would():
    world, window = open_first(0, "Customers")
    product, other = next(iter(world[products])), World(world.seeded)
    click(window, "New order")
    fill(window, Product=product.name.upper(), Quantity="2")
    window.press("Enter")
    line = Wanted(product_id=product.product_id, quantity=2)
    Erp(other).place_order(window.screen.subject, [line])
    assert world.changes_since(0) == other.changes_since(0) != ()


@pytest.mark.parametrize(
    ("name", "quantity", "problem"),
    [("Nothing", "1", "Product:"), (None, "1.5", "Quantity:"), (None, "9999", "are available")],
)
def test_a_refused_form_says_why_and_writes_nothing(name, quantity, problem):
    world, window = open_first(0, "Customers")
    click(window, "New order")
    fill(window, Product=name or next(iter(world[products])).name, Quantity=quantity)
    click(window, "Place order")
    assert problem in shown(window, "alert")[0].label
    assert not world.journal


def test_a_list_scrolls_to_its_end_and_a_search_narrows_it():
    world, window = open_first(0, "Customers")
    click(window, "Customers")
    names = sorted(it.name for it in world[customers])
    window.scroll(1000)
    assert names[-1] in [cell.text for cell in shown(window, "row")[-1].cells]
    fill(window, Search=names[5].lower())
    (row,) = shown(window, "row")
    assert names[5] in [cell.text for cell in row.cells]


def test_a_dialog_takes_all_input_until_it_is_answered():
    world = World(InitialState(0))
    window, order = Window(world), next(it for it in world[orders] if it.status == "pending")
    click(window, "Orders")
    fill(window, Search=order.order_id)
    window.type("\t\n")
    tab = find(window, "Inbox").box
    click(window, "Cancel order")
    window.click(tab.left, tab.top)
    assert (window.screen.page, world.journal) == ("order", [])
    click(window, "Yes")
    assert world[orders].get(order.order_id).status == "cancelled"


def test_an_unknown_key_is_refused_with_the_known_ones():
    with pytest.raises(ToolError, match="backspace"):
        Window(World(InitialState(0))).press("F13")


@pytest.mark.parametrize("job", ["gui-outage", "gui-tickets"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_policy_meets_each_fault_and_gets_past_it(job, kind):
    fault = {"kind": f"gui_{kind}"} | ({} if kind == "double_submit" else {"calls": [2, 5, 6]})
    for seed in SEEDS:
        episode = cm.run(scenario(job, 4, fault), agent="oracle", seed=seed)
        assert episode.metrics.success
        calls, golden = episode.calls, episode.task.golden_path
        if kind == "layout_shift":  # It moves the clicks, and may cost no further call.
            assert [it.arguments for it in calls] != [it.arguments for it in golden]
        else:
            assert len(calls) > len(golden)


def repeat_golden_path(task):
    async def solve(tools):
        for step in task.golden_path:
            await tools.call(step.tool, step.arguments)
        return cm.TaskSolution()

    return agent_of(solve)


def test_a_doubled_order_is_shown_and_fails_unless_it_is_cancelled():
    agent = repeat_golden_path(cm.make_task(scenario("gui-outage")))
    assert cm.run(scenario("gui-outage"), agent=agent).metrics.success
    episode = cm.run(scenario("gui-outage", 1, DOUBLE), agent=agent)
    assert not episode.metrics.success
    assert len(set(re.findall(r"Order \S+ was placed", episode.calls[-1].reply_json))) == 2


def test_the_api_is_down_and_no_text_tells_what_the_screen_shows():
    api, *actions = cm.run(scenario("gui-outage", 4), agent="oracle").calls
    assert "503" in api.text
    assert len({call.text for call in actions}) == 1


def test_a_variant_differs_only_by_the_tree():
    plain, tree = (cm.make_task(scenario(job, 3)) for job in ("gui-tickets", "gui-tickets-tree"))
    assert (plain.description, plain.job) == (tree.description, tree.job)
    assert set(tree.tools) ^ set(plain.tools) == {"gui_accessibility_tree"}


@pytest.mark.parametrize("seed", SEEDS)
def test_an_agent_passes_by_the_keyboard_alone(seed):
    async def solve(tools):
        async def look(role):
            nodes = (await tools.call("gui_accessibility_tree", {})).data["nodes"]
            return [it for it in nodes if it["role"] == role]

        async def choose(role, text):
            """Press Tab as often as it takes to reach a control from no focus, and then Enter."""
            roles = ("field", "button", "row", "tab")
            nodes = (await tools.call("gui_accessibility_tree", {})).data["nodes"]
            stops = sorted((it for it in nodes if it["role"] in roles), key=is_tab)
            at = next(n for n, it in enumerate(stops) if it["role"] == role and text in str(it))
            await tools.call("gui_type", {"text": "\t" * (at + 1) + "\n"})

        found = await tools.call("support_search_tickets", {"query": "back office"})
        (ticket,) = found.data["items"]
        quantity, product = re.search(r"(\d+) x (.*)\.", ticket["description"]).groups()
        await choose("tab", "Customers")
        await tools.call("gui_type", {"text": f"\t{ticket['customer_id']}\t\n"})
        details = {it["label"]: it["value"] for it in await look("detail")}
        await choose("button", "New order")
        values = {"Product": product, "Quantity": quantity}
        typed = "".join(f"\t{values[it['label']]}" for it in await look("field"))
        await tools.call("gui_type", {"text": typed + "\n"})
        team = json.loads((await tools.call("support_list_workloads", {})).text)["items"]
        (key,) = [it["employee_id"] for it in team if it["name"] == details["Account manager"]]
        given = {"ticket_id": ticket["ticket_id"], "assignee_id": key}
        await tools.call("support_assign_ticket", given)
        return cm.TaskSolution()

    def is_tab(node):
        return node["role"] == "tab"

    episode = cm.run(scenario("gui-tickets-tree"), agent=agent_of(solve), seed=seed)
    assert episode.metrics.success, episode.error


def test_a_request_with_a_long_name_is_shown_whole():
    russian = scenario("gui-outage", 7) | {"locale": "ru_RU"}
    inbox = cm.make_task(russian, seed=4).golden_path[2].reply_json
    assert "Request" in inbox
    assert "…" not in inbox


def test_a_failure_shrinks_to_the_fault_that_caused_it():
    agent = repeat_golden_path(cm.make_task(scenario("gui-outage")))
    faults = {"kind": "slow", "rate": 0.3}, DOUBLE
    episode = cm.run(scenario("gui-outage", 1, *faults), agent=agent)
    assert [it.kind for it in cm.shrink(episode, agent=agent).faults] == ["gui_double_submit"]
