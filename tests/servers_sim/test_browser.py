import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.browser import SITE, supplier_listings, supplier_quotes, terms, web_forms
from tests.sandbox import Sandbox

EMAIL = "buyer@company.example"


def test_links_lead_to_every_page_that_search_knows_and_browsing_writes_nothing():
    web = Sandbox()
    pages = [web.call("browser_open_page", url=f"{SITE}/")]
    seen = {SITE}
    for opened in pages:
        for link in opened["links"]:
            reached = web.call("browser_follow_link", url=opened["url"], text=link["text"].upper())
            assert reached["url"] == link["url"]
            if link["url"] not in seen:
                seen.add(link["url"])
                pages.append(reached)

    indexed = web.call("browser_search_site", query="", limit=50)["items"]
    assert seen == {each["url"] for each in indexed}
    assert len(seen) == 2 + 5 + supplier_listings.size  # Home and terms, the ranges, the items.
    assert not web.world.journal


@pytest.mark.parametrize(
    ("url", "status"),
    [("", 403), (f"{SITE}s/terms", 403), (f"{SITE}/ranges/toys", 404), (f"{SITE}/quotes/1", 404)],
)
def test_an_address_that_is_not_a_page_of_the_site_is_refused(url, status):
    assert Sandbox().refusal("browser_open_page", url=url).status == status


def test_the_bulk_discount_is_on_the_goods_and_not_on_the_freight():
    web = Sandbox()
    form = {"web_form_id": web.first(web_forms).web_form_id}
    offer = terms(web.world.seeded)
    web[supplier_listings].update(web.first(supplier_listings).supplier_listing_id, unit_price=0.1)

    web.call("browser_fill_form", **form, quantity=1000, email=EMAIL)
    url = web.call("browser_submit_form", **form)["result_url"]

    (found,) = web.call("browser_find_text", url=url, text="TOTAL")["items"]
    assert found["line"].endswith(f" {100 - offer.bulk_discount_percent + offer.freight:.2f}")


class Asking(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_item(self, seed):
        self.web = Sandbox(seed)
        self.form = {"web_form_id": self.web.first(web_forms).web_form_id}
        self.minimum = self.web.first(supplier_listings).minimum_order
        self.typed, self.is_sent, self.asked = None, False, []

    @rule(beyond_minimum=st.integers(-2, 2))
    def fill(self, beyond_minimum):
        quantity = self.minimum + beyond_minimum
        filled = self.web.attempt("browser_fill_form", **self.form, quantity=quantity, email=EMAIL)
        assert bool(filled) != self.is_sent
        if filled:
            self.typed = quantity

    @rule()
    def submit(self):
        sent = self.web.attempt("browser_submit_form", **self.form)
        assert bool(sent) == (not self.is_sent and (self.typed or 0) >= self.minimum)
        if sent:
            self.is_sent = True
            self.asked.append(self.typed)

    @rule()
    def reset(self):
        self.web.attempt("browser_reset_form", **self.form)
        self.typed, self.is_sent = None, False

    @invariant()
    def each_submission_made_one_quote(self):
        assert sorted(each.quantity for each in self.web[supplier_quotes]) == sorted(self.asked)


TestAsking = Asking.TestCase
