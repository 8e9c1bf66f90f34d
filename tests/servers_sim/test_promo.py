import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.erp import customers, orders, products
from servers_sim.promo import coupons, promotions
from tests.sandbox import Sandbox


def issue(shop, customer_id, **options):
    return shop.call("promo_issue_coupon", customer_id=customer_id, amount=5, **options)[
        "coupon_id"
    ]


def test_a_quote_takes_the_tiers_discount_off_the_promoted_price():
    shop = Sandbox()
    product_id = shop.first(products, lambda p: not shop[promotions].of(p.product_id)).product_id
    customer_id = shop.first(customers, lambda each: each.tier == "gold").customer_id
    tier_off = shop.call("promo_get_discount_rule", tier="gold")["percent_off"]
    shop.call("erp_set_price", product_id=product_id, price=200)
    shop.call("promo_start_promotion", product_id=product_id, percent_off=50, days=7)

    quote = shop.call("promo_quote_price", product_id=product_id, customer_id=customer_id)

    assert quote["price"] == 100 - tier_off
    batch = shop.call("promo_quote_prices", product_ids=[product_id], customer_id=customer_id)
    assert batch["quotes"] == [quote]


def test_a_promotion_must_end_before_the_next_one_starts():
    shop = Sandbox()
    old = shop.first(promotions, lambda each: each.status == "running")
    wanted = {"product_id": old.product_id, "percent_off": 10, "days": 7}
    assert old.promotion_id in shop.refusal("promo_start_promotion", **wanted).message

    shop.call("promo_end_promotion", promotion_id=old.promotion_id)
    new = shop.call("promo_start_promotion", **wanted)

    assert shop.call("promo_list_promotions", product_id=old.product_id)["items"][0] == new
    ended = shop.call("promo_get_promotion", promotion_id=old.promotion_id)
    assert ended["ends_on"] == new["started_on"]


@pytest.mark.parametrize("field", ["percent_off", "max_coupon_amount"])
def test_a_higher_tier_gets_more_on_every_seed(field):
    for shop in map(Sandbox, range(30)):
        standard, silver, gold = (
            shop.call("promo_get_discount_rule", tier=tier)[field]
            for tier in ("standard", "silver", "gold")
        )
        assert standard < silver < gold


def test_a_coupon_may_reach_its_tiers_limit_but_not_pass_it():
    shop = Sandbox()
    customer = shop.first(customers)
    most = shop.call("promo_get_discount_rule", tier=customer.tier)["max_coupon_amount"]
    owner = {"customer_id": customer.customer_id}
    assert shop.refusal("promo_issue_coupon", **owner, amount=most + 0.01).status == 403
    coupon = shop.call("promo_issue_coupon", **owner, amount=most)
    assert shop.call("promo_list_coupons", **owner)["items"][0] == coupon


def test_only_an_idempotency_key_stops_a_second_coupon():
    shop = Sandbox()
    owner = shop.first(customers).customer_id
    assert issue(shop, owner) != issue(shop, owner)
    assert issue(shop, owner, idempotency_key="k") == issue(shop, owner, idempotency_key="k")


def test_a_pending_order_takes_one_coupon_and_only_its_own_customers():
    shop = Sandbox()
    order = shop.first(orders, lambda each: each.status == "pending")
    stranger = shop.first(customers, lambda each: each.customer_id != order.customer_id)
    first, second = issue(shop, order.customer_id), issue(shop, order.customer_id)
    foreign = issue(shop, stranger.customer_id)
    on_order = {"order_id": order.order_id}

    assert shop.refusal("promo_redeem_coupon", coupon_id=foreign, **on_order).status == 403
    shop.call("promo_redeem_coupon", coupon_id=first, **on_order)
    assert shop.refusal("promo_redeem_coupon", coupon_id=second, **on_order).status == 409
    assert shop.call("promo_get_coupon", coupon_id=first)["order_id"] == order.order_id
    assert "it is redeemed" in shop.refusal("promo_void_coupon", coupon_id=first).message


def test_a_published_announcement_must_be_withdrawn_to_be_edited():
    shop = Sandbox()
    draft = shop.call("promo_draft_announcement", placement="checkout", title="Sale", body="Soon")
    key = {"announcement_id": draft["announcement_id"]}
    published = shop.call("promo_publish_announcement", **key)
    assert shop.call("promo_list_announcements", status="published")["items"][0] == published
    assert shop.refusal("promo_edit_announcement", **key, body="Now").status == 409

    shop.call("promo_withdraw_announcement", **key)
    shop.call("promo_edit_announcement", **key, body="Now")

    assert shop.call("promo_get_announcement", **key) == {**draft, "body": "Now"}


class Marketing(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_storefront(self, seed):
        self.shop = Sandbox(seed)
        self.product_id = self.shop.first(products).product_id
        self.customer_id = self.shop.first(
            orders, lambda each: each.status == "pending"
        ).customer_id

    @rule(percent_off=st.integers(1, 70))
    def start(self, percent_off):
        wanted = {"product_id": self.product_id, "percent_off": percent_off, "days": 5}
        self.shop.attempt("promo_start_promotion", **wanted)

    @rule()
    def end(self):
        for each in self.shop[promotions].of(self.product_id):
            self.shop.attempt("promo_end_promotion", promotion_id=each.promotion_id)

    @rule(at=st.integers(0, 2), void=st.booleans())
    def issue_and_redeem(self, at, void):
        coupon_id = issue(self.shop, self.customer_id)
        if void:
            self.shop.call("promo_void_coupon", coupon_id=coupon_id)
        order = self.shop[orders].of(self.customer_id)[at]
        if self.shop.attempt("promo_redeem_coupon", coupon_id=coupon_id, order_id=order.order_id):
            assert (order.status, void) == ("pending", False)

    @invariant()
    def a_quote_uses_the_one_running_promotion(self):
        own = self.shop[promotions].of(self.product_id)
        running = [each.promotion_id for each in own if each.status == "running"]
        quote = self.shop.call(
            "promo_quote_price", product_id=self.product_id, customer_id=self.customer_id
        )
        assert [quote["promotion_id"]] == (running or [None])
        assert 0 < quote["price"] <= quote["list_price"]

    @invariant()
    def no_order_has_two_coupons(self):
        spent_on = [each.order_id for each in self.shop[coupons] if each.status == "redeemed"]
        assert len(spent_on) == len(set(spent_on))


TestMarketing = Marketing.TestCase
