from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from servers_sim.maps import places
from servers_sim.staff import employees
from servers_sim.weather import weather_watches
from tests.sandbox import Sandbox


def day(sky, offset):
    return str(sky.world.seeded.today + timedelta(days=offset))


@pytest.mark.parametrize("offset", [-1, 7])
def test_a_forecast_outside_the_coming_week_is_refused_with_the_days_that_have_one(offset):
    sky = Sandbox()
    asked = {"place_id": sky.first(places).place_id, "day": day(sky, offset)}
    assert f"{day(sky, 0)} to {day(sky, 6)}" in sky.refusal("weather_get_forecast", **asked).message


def test_wind_warnings_are_for_the_windiest_days_of_the_forecast():
    sky = Sandbox()
    gusts = {True: [], False: []}
    for place in sky[places]:
        warnings = sky.call("weather_list_warnings", place_id=place.place_id, limit=50)["items"]
        windy = {each["day"] for each in warnings if each["hazard"] == "wind"}
        for offset in range(7):
            seen = sky.call("weather_get_forecast", place_id=place.place_id, day=day(sky, offset))
            gusts[seen["day"] in windy].append(seen["gusts_kmh"])
    assert max(gusts[False]) < min(gusts[True])


def test_history_includes_both_ends_and_stops_at_yesterday():
    sky = Sandbox()
    since = {"place_id": sky.first(places).place_id, "first_day": day(sky, -3)}
    observed = sky.call("weather_list_history", **since, last_day=day(sky, -1))["items"]
    assert [each["day"] for each in observed] == [day(sky, -3), day(sky, -2), day(sky, -1)]
    assert sky.refusal("weather_list_history", **since, last_day=day(sky, 0)).status == 422


class Watching(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 3))
    def choose_place(self, seed):
        self.sky = Sandbox(seed)
        self.place_id = self.sky.first(weather_watches).place_id
        self.wanted = {*self.watches()}

    def watches(self):
        return [(w.employee_id, w.hazard) for w in self.sky[weather_watches].of(self.place_id)]

    @rule(who=st.integers(0, 1), hazard=st.sampled_from(["frost", "rain", "wind"]))
    def watch(self, who, hazard):
        employee_id = list(self.sky[employees])[who].employee_id
        asked = {"place_id": self.place_id, "employee_id": employee_id, "hazard": hazard}
        self.sky.attempt("weather_add_watch", **asked)
        self.wanted.add((employee_id, hazard))

    @invariant()
    def everyone_who_asked_is_alerted_once(self):
        assert sorted(self.watches()) == sorted(self.wanted)


TestWatching = Watching.TestCase
