from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.erp import customers, orders, products, stock
from tests.sandbox import Sandbox


def order_of(shop, product, quantity):
    lines = [{"product_id": product.product_id, "quantity": quantity}]
    return {"customer_id": shop.first(customers).customer_id, "lines": lines}


def test_an_order_is_priced_at_list_and_takes_its_goods_out_of_stock():
    shop = Sandbox()
    product = shop.first(products)
    available = shop.first(stock).available
    shop.call("erp_set_price", product_id=product.product_id, price=19.99)

    order = shop.call("erp_place_order", **order_of(shop, product, 3))

    assert (order["total"], order["status"]) == (59.97, "pending")
    assert shop.call("erp_get_stock", product_id=product.product_id)["available"] == available - 3
    newest = shop.call("erp_list_orders", customer_id=order["customer_id"])["items"][0]
    assert newest["order_id"] == order["order_id"]


def test_an_order_with_one_short_line_takes_nothing():
    shop = Sandbox()
    first, second = sorted(shop[products], key=lambda each: each.product_id)[:2]
    wanted = order_of(shop, first, 1)
    wanted["lines"].append({"product_id": second.product_id, "quantity": 10_000})
    assert shop.refusal("erp_place_order", **wanted).status == 409


def test_a_shipped_order_cannot_be_cancelled():
    shop = Sandbox()
    order = shop.first(orders, lambda each: each.status == "shipped")
    assert "it is shipped" in shop.refusal("erp_cancel_order", order_id=order.order_id).message


def test_a_customer_is_found_by_part_of_the_name_in_any_case():
    shop = Sandbox()
    customer = shop.first(customers)
    found = shop.call("erp_search_customers", query=f" {customer.name[1:].upper()}")
    assert customer.customer_id in [each["customer_id"] for each in found["items"]]


class Trading(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_shop(self, seed):
        self.shop = Sandbox(seed)
        self.goods = self.count_goods()

    def count_goods(self):
        live = [order for order in self.shop[orders] if order.status != "cancelled"]
        ordered = sum(line.quantity for order in live for line in order.lines)
        return ordered + sum(level.available for level in self.shop[stock])

    @rule(product=st.integers(0, 2), quantity=st.integers(1, 300))
    def place(self, product, quantity):
        wanted = order_of(self.shop, list(self.shop[products])[product], quantity)
        self.shop.attempt("erp_place_order", **wanted)

    @rule(tool=st.sampled_from(["erp_cancel_order", "erp_mark_order_paid"]), at=st.integers(-4, 3))
    def move(self, tool, at):
        before = list(self.shop[orders])[at]
        if after := self.shop.attempt(tool, order_id=before.order_id):
            allowed = {("pending", "paid"), ("pending", "cancelled"), ("paid", "cancelled")}
            assert (before.status, after["status"]) in allowed

    @invariant()
    def goods_are_conserved_and_never_negative(self):
        assert self.count_goods() == self.goods
        assert min(level.available for level in self.shop[stock]) >= 0


TestTrading = Trading.TestCase
