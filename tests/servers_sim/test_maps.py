from dataclasses import asdict

from hypothesis import given
from hypothesis import strategies as st

from servers_sim.erp import customers
from servers_sim.maps import places
from tests.sandbox import Sandbox


def route(atlas, origin, destination, vehicle="van"):
    ends = {"origin_id": origin.place_id, "destination_id": destination.place_id}
    return atlas.call("maps_get_route", **ends, vehicle=vehicle)


def test_each_customers_city_is_exactly_one_place():
    for atlas in map(Sandbox, range(3)):
        for customer in atlas[customers]:
            found = atlas.call("maps_geocode", query=f" {customer.city.upper()}")["items"]
            assert [each["name"] for each in found] == [customer.city]


def test_coordinates_lead_back_to_their_town_and_the_open_sea_to_none():
    atlas = Sandbox()
    town = atlas.first(places)
    found = atlas.call("maps_reverse_geocode", latitude=town.latitude, longitude=town.longitude)
    assert found == asdict(town)
    assert atlas.refusal("maps_reverse_geocode", latitude=0, longitude=0).status == 404


def test_a_road_is_a_quarter_longer_than_the_straight_line_plus_its_climb():
    atlas = Sandbox()
    first, second, *_ = (each.place_id for each in atlas[places])
    south = atlas[places].update(first, latitude=48, longitude=8, elevation_m=0)
    north = atlas[places].update(second, latitude=52, longitude=8, elevation_m=500)
    assert route(atlas, south, north)["distance_km"] == 4 * 111 * 1.25 + 500 / 50


@given(seed=st.integers(0, 3), stops=st.tuples(*[st.integers(0, places.size - 1)] * 3))
def test_roads_run_both_ways_no_detour_is_shorter_and_no_truck_is_faster(seed, stops):
    atlas = Sandbox(seed)
    start, via, end = map(list(atlas[places]).__getitem__, stops)
    direct = route(atlas, start, end)
    detour_km = route(atlas, start, via)["distance_km"] + route(atlas, via, end)["distance_km"]
    assert route(atlas, end, start)["distance_km"] == direct["distance_km"] <= detour_km
    assert route(atlas, start, end, "truck")["duration_minutes"] >= direct["duration_minutes"]
