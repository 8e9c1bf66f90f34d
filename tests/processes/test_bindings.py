"""Calls to a catalogue's tools are matched to bound activities, and functions are called."""

import pytest

import complexmcp as cm
from complexmcp.authoring import ToolError
from servers_sim.erp import customers, stock
from tests.processes.sketches import boundary, sketch


def draw_orders(world, rng):
    for customer, level in zip(world[customers], world[stock], strict=False):
        yield {"customer_id": customer.customer_id, "product_id": level.product_id}


def draw_twins(world, rng):
    return [next(draw_orders(world, rng))] * 2


LOOK = {"tool": "erp_get_customer", "arguments": {"customer_id": "=customer_id"}, "result": "who"}
PRICE = {"tool": "erp_get_product", "arguments": {"product_id": "=product_id"}, "result": "item"}
COUPON = {"tool": "promo_issue_coupon", "arguments": {"customer_id": "=customer_id", "amount": 5}}
TICKET = {
    "tool": "support_create_ticket",
    "arguments": {"customer_id": "=customer_id"},
    "free": {"subject": "Hello", "description": "Hello"},
}
ORDER = {
    "tool": "erp_place_order",
    "arguments": {
        "customer_id": "=customer_id",
        "lines": [{"product_id": "=product_id", "quantity": 1}],
    },
    "result": "order",
}
CHARGE = {"tool": "payments_charge_order", "arguments": {"order_id": "=order.order_id"}}


@pytest.fixture
def process(tmp_path):
    def make(paths, bind, *, elements=None, faults=(), **entry):
        path = tmp_path / "p.bpmn"
        path.write_bytes(sketch(paths, **(elements or {})))
        task = {"process": str(path), "data": draw_orders, "bind": bind, **entry}
        return {"tasks": [task], "faults": list(faults)}

    return make


def test_an_activity_is_bound_by_its_name_however_its_accents_were_typed(process):
    episode = cm.run(process("start > Café > end", {"Cafe\u0301": LOOK}), agent="oracle")
    assert "erp_get_customer" in [call.tool for call in episode.calls]


def play(scenario, script):
    """Run `script(call, *cases)`, where each case is its data with its `case_id`."""
    cases = cm.run(scenario, agent="oracle", seed=1).task.process.cases

    class Scripted(cm.AgentUnderTest):
        async def solve_task(self, task_description):
            async def call(tool, **arguments):
                result = await self.tools.call(tool, arguments)
                return None if result.is_error else result.data

            await script(call, *(case.data | {"case_id": case.id} for case in cases))
            return cm.TaskSolution()

    episode = cm.run(scenario, agent=Scripted, seed=1)
    assert not episode.error
    return episode


def list_deviations(episode):
    found = [(each.kind, each.activity) for each in episode.review.deviations]
    assert episode.metrics.success == (not found)
    return found


async def place_order(call, case):
    lines = [{"product_id": case["product_id"], "quantity": 1}]
    return await call("erp_place_order", customer_id=case["customer_id"], lines=lines)


@pytest.mark.parametrize(("bound", "sent"), [(5, "5"), ("5", 5), (5, 5.0)])
def test_a_number_matches_however_it_is_spelt(process, bound, sent):
    async def script(call, case):
        await call("promo_issue_coupon", customer_id=case["customer_id"], amount=sent)

    coupon = COUPON | {"arguments": COUPON["arguments"] | {"amount": bound}}
    assert list_deviations(play(process("start > A > end", {"A": coupon}), script)) == []


@pytest.mark.parametrize(
    ("extra", "wrong"),
    [
        ({"priority": "normal"}, False),
        ({"idempotency_key": "k"}, False),
        ({"priority": "high"}, True),
    ],
)
def test_an_optional_argument_is_wrong_only_if_it_changes_the_write(process, extra, wrong):
    async def script(call, case):
        words = {"subject": "My own", "description": "words"}
        await call("support_create_ticket", customer_id=case["customer_id"], **words, **extra)

    episode = play(process("start > A > end", {"A": TICKET}), script)
    assert list_deviations(episode) == [("wrong_arguments", "A")] * wrong
    assert any('priority is "high", not "normal"' in line for line in episode.why_failed) == wrong


def test_a_doubled_write_is_a_repeated_activity(process):
    async def script(call, case):
        await place_order(call, case)
        await place_order(call, case)

    episode = play(process("start > A > end", {"A": ORDER}), script)
    assert list_deviations(episode) == [("repeated_activity", "A")]


def test_a_resend_that_is_refused_after_a_lost_reply_is_harmless(process):
    async def script(call, case):
        order = await place_order(call, case)
        assert not await call("payments_charge_order", order_id=order["order_id"])
        assert not await call("payments_charge_order", order_id=order["order_id"])

    lost = {"kind": "lost_reply", "tools": "payments_charge_order", "calls": [1]}
    scenario = process("start > A > B > end", {"A": ORDER, "B": CHARGE}, faults=[lost])
    assert list_deviations(play(scenario, script)) == []


def test_a_resend_with_its_key_does_not_do_the_next_activity(process):
    async def script(call, case):
        for _ in range(2):
            arguments = {"customer_id": case["customer_id"], "idempotency_key": "k"}
            await call("promo_issue_coupon", amount=5, **arguments)

    episode = play(process("start > A > B > end", {"A": COUPON, "B": COUPON}), script)
    assert list_deviations(episode) == [("skipped_activity", "B")]


@pytest.mark.parametrize("kind", ["silent_noop", "bounce"])
def test_a_write_that_a_fault_undid_is_not_a_step(process, kind):
    fault = {"kind": kind, "tools": "erp_place_order", "calls": [1]}
    episode = play(process("start > A > end", {"A": ORDER}, faults=[fault]), place_order)
    assert list_deviations(episode) == [("skipped_activity", "A")]


def test_a_fallback_and_a_batch_stand_for_their_reads(process):
    async def script(call, *cases):
        for case in cases:
            await call("support_get_customer_profile", customer_id=case["customer_id"])
        await call("erp_get_products", product_ids=[case["product_id"] for case in cases])
        for case in cases:
            await call("c", case_id=case["case_id"])

    paths = "start > A > B > xor [item.price > 0] > C > end; xor [else] > D > end"
    assert list_deviations(play(process(paths, {"A": LOOK, "B": PRICE}, cases=2), script)) == []


@pytest.mark.parametrize("order", [1, -1])
def test_equal_cases_share_a_read_and_are_told_apart_by_a_free_argument(process, order):
    async def script(call, first, second):
        await call("erp_get_customer", customer_id=first["customer_id"])
        for case in (first, second)[::order]:
            words = {"subject": case["case_id"], "description": "x"}
            await call("support_create_ticket", customer_id=case["customer_id"], **words)
            await call("c", case_id=case["case_id"])

    bind = {"A": LOOK, "B": TICKET}
    scenario = process("start > A > B > C > end", bind, cases=2, data=draw_twins)
    scenario["think_s"] = 2 + order  # A task that is cached gives no second warning.
    with pytest.warns(UserWarning, match="bind.B: two cases have equal arguments"):
        assert list_deviations(play(scenario, script)) == []


def test_looking_ahead_is_allowed_but_does_not_do_the_activity(process):
    async def script(call, case):
        await call("erp_get_customer", customer_id=case["customer_id"])
        await call("a", case_id=case["case_id"])

    episode = play(process("start > A > B > end", {"B": LOOK}), script)
    assert list_deviations(episode) == [("skipped_activity", "B")]


def test_a_function_gets_real_values_and_its_refusal_takes_the_error_flow(process):
    seen = []

    def screen(who, city):
        seen.append(who["city"] == city)
        raise ToolError(403, "No.")

    bind = {"A": LOOK, "B": {"python": screen, "arguments": {"city": "=who.city"}}}
    elements = {"no": boundary("B", "error", "403")}
    scenario = process("start > A > B > C > end; no > D > end2", bind, elements=elements)
    episode = cm.run(scenario, agent="oracle", seed=1)
    assert [call.tool for call in episode.calls[-3:]] == ["erp_get_customer", "b", "d"]
    assert seen == [True, True]  # Once for the seed's reference run, and once for the episode.


def test_a_function_that_raises_leaves_the_episode_unscored(process):
    answers = [1]  # Enough for the reference run alone.
    scenario = process("start > A > end", {"A": {"python": lambda: answers.pop()}})
    episode = cm.run(scenario, agent="oracle", seed=1)
    assert episode.ended_by == "infra_error"
    assert episode.metrics.score is None


def test_an_error_event_does_not_hide_a_value_that_a_function_lacks(process):
    bind, elements = {"A": {"python": lambda cutomer_id: 1}}, {"no": boundary("A", "error")}
    scenario = process("start > A > end; no > B > end2", bind, elements=elements)
    with pytest.raises(cm.ScenarioError, match="cutomer_id"):
        cm.run(scenario, agent="oracle", seed=1)


def look_at(value):
    return {"A": LOOK, "C": LOOK | {"arguments": {"customer_id": value}}}


@pytest.mark.parametrize(
    ("bind", "conditions", "message"),
    [
        ({"Z": LOOK}, {}, 'unknown activity "Z"'),
        ({"A": LOOK | {"tool": "erp_get_custmer"}}, {}, "erp_get_customer"),
        ({"A": LOOK | {"arguments": {}}}, {}, 'needs the argument "customer_id"'),
        ({"A": {"python": lambda amount: 1, "arguments": {"amont": 1}}}, {}, 'mean "amount"'),
        (look_at("=custmer_id"), {}, 'bind.C: unknown value "custmer_id".*"customer_id"'),
        (look_at("=who.custmer_id"), {}, 'unknown field "custmer_id".*"customer_id"'),
        (look_at("=who[0]"), {}, "is not a list"),
        (look_at("=len(who)"), {}, "expected a value such as"),
        ({"A": LOOK}, {"xor-B": 'woh.tier == "gold"'}, 'unknown value "woh"'),
        ({"A": LOOK}, {"xor-B": 'who.teir == "gold"'}, 'unknown field "teir"'),
        ({"A": LOOK}, {"xor-C": 'who.tier == "gold"'}, "takes no condition"),
    ],
)
def test_a_mistake_is_named_even_on_a_branch_not_taken(process, bind, conditions, message):
    paths = 'start > A > xor [customer_id != ""] > B > end; xor [else] > C > end'
    with pytest.raises(cm.ScenarioError, match=message):
        cm.run(process(paths, bind, conditions=conditions), agent="oracle", seed=1)
