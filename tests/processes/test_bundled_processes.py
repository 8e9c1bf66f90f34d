"""The four bundled processes can be carried out, and take all their flows."""

import pytest

import complexmcp as cm

NAMES = ["order-to-cash", "customer-onboarding", "incident-response", "booking-saga"]


@pytest.mark.parametrize("name", NAMES)
def test_the_oracle_passes_and_every_flow_is_taken(name):
    episodes = [cm.run(name, agent="oracle", seed=seed) for seed in range(8)]
    assert {episode.metrics.score for episode in episodes} == {1}
    taken = {key for it in episodes for replay in it.review.replays for key in replay.path}
    diagram = episodes[0].task.process.diagram
    assert {flow.id for flow in diagram.flows} <= taken
    assert diagram.pages
    assert "/" not in episodes[0].repro + episodes[0].scenario.tasks[0].model_dump_json()


def test_a_cancelled_booking_gives_back_all_that_it_took():
    pairs = {
        "calendar_book_meeting": "calendar_cancel_meeting",
        "erp_place_order": "erp_cancel_order",
        "warehouse_reserve_stock": "warehouse_release_hold",
        "payments_charge_order": "payments_refund_order",
    }
    episodes = [cm.run("booking-saga", agent="oracle", seed=seed) for seed in range(4)]
    replays = (replay for episode in episodes for replay in episode.review.replays)
    late = next(replay for replay in replays if "after_12_hours" in replay.path)
    tools = [call.tool for _, call in late.done]
    assert [tool for tool in tools if tool in pairs.values()] == [*reversed(pairs.values())]
    refund = next(call for _, call in late.done if call.tool == "payments_refund_order")
    charge = next(it.after for it in refund.changes if "refunded" in it.after)
    assert charge["refunded"] == charge["amount"] > 0
