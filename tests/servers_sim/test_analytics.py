from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.analytics import KEPT_DAYS, experiments, funnels, kpis, p_value
from servers_sim.cms import articles
from tests.sandbox import Sandbox


def period(site, first_ago, last_ago):
    first, last = (site.world.seeded.today - timedelta(days=n) for n in (first_ago, last_ago))
    return {"kpi_id": site.first(kpis).kpi_id, "first_day": str(first), "last_day": str(last)}


def test_the_p_value_is_that_of_a_two_sided_z_test():
    # The pooled rate is a half, so the difference of 20 has a deviation of 10, and z is 2.
    assert p_value(200, 90, 110) == p_value(200, 110, 90) == 0.0455
    assert p_value(200, 90, 90) == 1


def test_an_export_takes_half_a_second_a_day_and_agrees_with_the_readings():
    site = Sandbox()
    readings = site.call("analytics_list_kpi_readings", **period(site, 10, 1))["items"]
    export = site.call("analytics_export_kpi", **period(site, 10, 1))
    assert site.world.time.now_s == 5
    assert export["total"] == sum(each["value"] for each in readings)
    assert export["csv"].splitlines()[1:] == ["{day},{value}".format(**each) for each in readings]


@pytest.mark.parametrize("ago", [(KEPT_DAYS + 1, 1), (3, 0), (2, 3)])
def test_a_period_must_be_in_order_over_and_still_kept(ago):
    site = Sandbox()
    assert site.refusal("analytics_list_kpi_readings", **period(site, *ago)).status == 422


def test_every_visitor_leaves_a_funnel_or_reaches_its_end():
    for funnel in Sandbox()[funnels]:
        left = sum(step.left_here for step in funnel.steps)
        assert funnel.steps[0].visitors == left + funnel.steps[-1].visitors


def test_only_an_article_that_was_published_has_traffic():
    site = Sandbox()
    for article in site[articles]:
        traffic = site.call("analytics_get_article_traffic", article_id=article.article_id)
        assert (traffic["views"] > 0) == (article.status == "published")


class Experimenting(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def open_lab(self, seed):
        self.site = Sandbox(seed)
        self.policy = self.site.call("analytics_get_experiment_policy")

    @rule(at=st.integers(0, 7), winner=st.sampled_from(["control", "variant", None]))
    def end(self, at, winner):
        before = list(self.site[experiments])[at]
        verb, how = ("call", {"winner": winner}) if winner else ("abandon", {})
        name = f"analytics_{verb}_experiment"
        if self.site.attempt(name, experiment_id=before.experiment_id, **how):
            assert before.status == "running"

    @invariant()
    def a_winner_leads_significantly(self):
        for trial in self.site[experiments]:
            assert (trial.winner is not None) == (trial.status == "called")
            if trial.winner:
                clicks = {"control": trial.control_clicks, "variant": trial.variant_clicks}
                assert trial.winner == max(clicks, key=clicks.get)
                assert trial.p_value <= self.policy["max_p_value"]
                assert trial.visitors_per_arm >= self.policy["min_visitors_per_arm"]


TestExperimenting = Experimenting.TestCase
