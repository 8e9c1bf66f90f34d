from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.erp import customers, orders, products
from servers_sim.logistics import carriers, returns, shipments
from tests.sandbox import Sandbox


def paid_order(shop, quantity):
    """The id of a new order for that many units of the first product, at 10.00 each."""
    product_id = shop.first(products).product_id
    shop.call("erp_set_price", product_id=product_id, price=10)
    shop.call("erp_receive_stock", product_id=product_id, quantity=quantity)
    lines = [{"product_id": product_id, "quantity": quantity}]
    order = shop.call("erp_place_order", customer_id=shop.first(customers).customer_id, lines=lines)
    return shop.call("erp_mark_order_paid", order_id=order["order_id"])["order_id"]


def ship(shop, order_id):
    carrier_id = shop.first(carriers).carrier_id
    return shop.call("logistics_ship_order", order_id=order_id, carrier_id=carrier_id)


def delivered_goods(shop, quantity):
    order_id = paid_order(shop, quantity)
    shop.call("logistics_confirm_delivery", shipment_id=ship(shop, order_id)["shipment_id"])
    return {"order_id": order_id, "product_id": shop.first(products).product_id}


def test_shipping_charges_the_quoted_rate_and_moves_the_order_along():
    shop = Sandbox()
    order_id = paid_order(shop, 2)
    rate = shop.call("logistics_quote_rates", order_id=order_id)["items"][0]
    carrier = shop.call("logistics_get_carrier", carrier_id=rate["carrier_id"])
    assert shop.refusal("logistics_track_order", order_id=order_id).status == 404

    shipment = shop.call("logistics_ship_order", order_id=order_id, carrier_id=rate["carrier_id"])

    assert rate["cost"] == pytest.approx(carrier["base_fee"] + 2 * carrier["fee_per_unit"])
    assert shipment["cost"] == rate["cost"]
    assert shop.call("erp_get_order", order_id=order_id)["status"] == "shipped"
    assert shop.call("logistics_track_order", order_id=order_id) == shipment
    assert shop.call("logistics_get_shipment", shipment_id=shipment["shipment_id"]) == shipment


def test_a_carrier_neither_quotes_for_nor_takes_an_order_beyond_its_limit():
    shop = Sandbox()
    small = shop.first(carriers)
    order_id = paid_order(shop, small.max_units + 1)
    rates = shop.call("logistics_quote_rates", order_id=order_id)["items"]
    assert small.carrier_id not in [rate["carrier_id"] for rate in rates]
    refusal = shop.refusal("logistics_ship_order", order_id=order_id, carrier_id=small.carrier_id)
    assert refusal.status == 422


def test_a_deadline_keeps_the_carriers_that_just_meet_it():
    shop = Sandbox()
    days = [each["transit_days"] for each in shop.call("logistics_list_carriers")["items"]]
    rates = shop.call(
        "logistics_quote_rates", order_id=paid_order(shop, 1), max_transit_days=min(days)
    )
    assert rates["total"] == days.count(min(days))


def test_tracking_in_a_batch_leaves_out_orders_that_have_not_shipped():
    shop = Sandbox()
    waiting, shipped = paid_order(shop, 1), paid_order(shop, 2)
    shipment = ship(shop, shipped)
    batch = shop.call("logistics_track_orders", order_ids=[waiting, shipped])
    assert batch["shipments"] == [shipment]


def test_an_overdue_shipment_stops_being_listed_once_delivered():
    shop = Sandbox()
    today = shop.world.seeded.today
    late = shop.first(shipments, lambda each: not each.delivered_on and each.due_on < today)

    def overdue():
        found = shop.call("logistics_list_shipments", carrier_id=late.carrier_id, overdue_only=True)
        return [each["shipment_id"] for each in found["items"]]

    assert late.shipment_id in overdue()
    shop.call("logistics_confirm_delivery", shipment_id=late.shipment_id)
    assert late.shipment_id not in overdue()


@pytest.mark.parametrize(
    ("reason", "charged", "restocked"),
    [("damaged", False, 0), ("wrong_item", False, 2), ("unwanted", True, 2)],
)
def test_a_returns_reason_decides_the_fee_and_whether_it_is_restocked(reason, charged, restocked):
    shop = Sandbox()
    goods = delivered_goods(shop, 3)
    fee_percent = shop.call("logistics_get_return_policy")["restocking_fee_percent"] * charged
    before = shop.call("erp_get_stock", product_id=goods["product_id"])["available"]

    opened = shop.call("logistics_authorise_return", **goods, quantity=2, reason=reason)
    shop.call("logistics_receive_return", return_id=opened["return_id"])

    assert opened["refund_due"] == pytest.approx(20 - 20 * fee_percent / 100)
    assert shop.call("logistics_get_return", return_id=opened["return_id"])["status"] == "received"
    after = shop.call("erp_get_stock", product_id=goods["product_id"])["available"]
    assert after - before == restocked


def test_units_can_be_returned_again_only_if_their_return_was_cancelled():
    shop = Sandbox()
    wanted = {**delivered_goods(shop, 3), "quantity": 2, "reason": "damaged"}
    first = shop.call("logistics_authorise_return", **wanted)
    assert "Only 1 " in shop.refusal("logistics_authorise_return", **wanted).message

    shop.call("logistics_cancel_return", return_id=first["return_id"])
    shop.call("logistics_authorise_return", **wanted)

    assert shop.call("logistics_list_returns", order_id=wanted["order_id"])["total"] == 2


def test_the_return_window_includes_its_last_day():
    shop = Sandbox()
    wanted = {**delivered_goods(shop, 3), "quantity": 1, "reason": "unwanted"}
    shipment_id = shop.call("logistics_track_order", order_id=wanted["order_id"])["shipment_id"]
    window = timedelta(days=shop.call("logistics_get_return_policy")["window_days"])

    shop[shipments].update(shipment_id, delivered_on=shop.world.seeded.today - window)
    assert shop.attempt("logistics_authorise_return", **wanted)
    shop[shipments].update(
        shipment_id, delivered_on=shop.world.seeded.today - window - timedelta(1)
    )
    assert shop.refusal("logistics_authorise_return", **wanted).status == 403


def test_the_warehouses_copies_follow_writes_to_the_erp():
    shop = Sandbox()
    order = {"order_id": paid_order(shop, 2)}
    product = {"product_id": shop.first(products).product_id}
    assert shop.call("logistics_get_warehouse_order", **order) == shop.call(
        "erp_get_order", **order
    )
    stock = shop.call("erp_get_stock", **product)
    assert shop.call("logistics_get_warehouse_stock", **product) == stock


class Shipping(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_warehouse(self, seed):
        self.shop = Sandbox(seed)
        self.orders = list(self.shop[orders])[:9]

    @rule(at=st.integers(0, 8), tool=st.sampled_from(["erp_mark_order_paid", "erp_cancel_order"]))
    def pay_or_cancel(self, at, tool):
        self.shop.attempt(tool, order_id=self.orders[at].order_id)

    @rule(at=st.integers(0, 8), carrier=st.integers(0, 5))
    def ship(self, at, carrier):
        order_id, carrier_id = (
            self.orders[at].order_id,
            list(self.shop[carriers])[carrier].carrier_id,
        )
        self.shop.attempt("logistics_ship_order", order_id=order_id, carrier_id=carrier_id)

    @rule(at=st.integers(0, 8))
    def deliver(self, at):
        for shipment in self.shop[shipments].of(self.orders[at].order_id):
            self.shop.attempt("logistics_confirm_delivery", shipment_id=shipment.shipment_id)

    @rule(at=st.integers(0, 8), quantity=st.integers(1, 4))
    def send_back(self, at, quantity):
        order = self.orders[at]
        goods = {"order_id": order.order_id, "product_id": order.lines[0].product_id}
        self.shop.attempt(
            "logistics_authorise_return", **goods, quantity=quantity, reason="damaged"
        )

    @invariant()
    def an_order_has_one_shipment_exactly_when_it_has_left(self):
        expected = {"shipped": ["in_transit"], "delivered": ["delivered"]}
        for order in self.shop[orders]:
            parcels = self.shop[shipments].of(order.order_id)
            assert [each.status for each in parcels] == expected.get(order.status, [])
            assert all(
                (p.delivered_on or p.shipped_on) <= self.shop.world.seeded.today for p in parcels
            )

    @invariant()
    def no_more_comes_back_than_was_delivered(self):
        for order in map(self.shop[orders].get, [each.order_id for each in self.orders]):
            live = [r for r in self.shop[returns].of(order.order_id) if r.status != "cancelled"]
            for line in order.lines:
                back = sum(each.quantity for each in live if each.product_id == line.product_id)
                assert back <= (line.quantity if order.status == "delivered" else 0)


TestShipping = Shipping.TestCase
