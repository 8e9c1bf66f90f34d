"""This benchmark measures what `learner` gains over its control, whose memory is wiped.

python benchmarks/learning_gain.py [--campaigns 30] [--episodes 12] [--quirks [KIND ...]]
"""

import argparse

import complexmcp as cm
from complexmcp.api.resolve import resolve_scenario, with_changes


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--campaigns", type=int, default=30)
    parser.add_argument("--episodes", type=int, default=12)
    parser.add_argument("--quirks", nargs="*", help="only these kinds, or none")
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    changes = {} if options.quirks is None else {"campaign.quirks": options.quirks}
    results = cm.campaign(
        with_changes(resolve_scenario("learning"), changes),
        agents=["learner"],
        seeds=range(options.campaigns),
        episodes=options.episodes,
        workers=options.workers,
    )
    print(results.learning().iloc[0].to_string(), end="\n\n")
    curve = ["episode", "score", "control_score", "gain", "gain_low", "gain_high"]
    print(results.learning(by="episode")[curve].round(3).to_string(index=False), end="\n\n")
    quirks = ["quirk", "changed", "at_stake", "avoided", "control_avoided", "episodes_to_avoid"]
    print(results.learning(by="quirk")[quirks].round(2).to_string(index=False))


if __name__ == "__main__":
    main()
