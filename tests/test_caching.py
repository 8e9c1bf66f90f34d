"""What is kept from one episode to the next, and what is freed at once."""

import gc
import weakref
from collections import Counter

import pytest

import complexmcp as cm
from complexmcp.core.caching import CACHED_SEEDS, RECENT_SEEDS, cache_by_seed
from complexmcp.tasks.catalogue import seeded_world


def count_makes(*passes):
    made = Counter()
    find = cache_by_seed(lambda seed: made.update([seed]) or str(seed))
    for seeds in passes:
        assert [find(seed) for seed in seeds] == [str(seed) for seed in seeds]
    return made


def test_seeds_that_fit_in_the_cache_are_made_once():
    seeds = range(CACHED_SEEDS - 1)
    assert set(count_makes(seeds, seeds, seeds).values()) == {1}


def test_in_a_full_cache_a_seed_is_kept_for_its_burst_and_once_it_has_come_back():
    filling, later = range(1000, 1000 + CACHED_SEEDS), range(2 * RECENT_SEEDS)
    made = count_makes(filling, [-1, -1, -1], later, later, later)
    assert made[-1] == 1
    assert {made[seed] for seed in later} == {2}


def test_a_world_that_is_in_use_stays_the_same_object_and_one_that_is_not_is_freed():
    first = 7_340_000_000  # No other test's scenario holds a world from here on.
    kept, dropped = seeded_world(first), weakref.ref(seeded_world(first + 1))
    for seed in range(first + 2, first + 2 + CACHED_SEEDS):
        seeded_world(seed)
    assert seeded_world(first) is kept
    assert dropped() is None


@pytest.mark.parametrize("agent", ["oracle", "backoff"])
def test_a_scored_episode_leaves_nothing_for_the_garbage_collector(agent):
    faults = [{"kind": "unavailable", "rate": 0.2}]
    scenario = cm.Scenario(tasks=["order-status"], faults=faults)

    def run():
        assert all(cm.run(scenario, agent=agent, seed=seed).metrics.success for seed in range(5))

    run()
    gc.collect()
    gc.disable()
    try:
        run()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        ours = [each for each in gc.garbage if type(each).__module__.startswith("complexmcp")]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert ours == []
