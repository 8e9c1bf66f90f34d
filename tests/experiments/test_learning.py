"""A campaign's figures agree with those worked out by hand, and count campaigns, not episodes."""

import json
import math

import pandas as pd
import pytest

import complexmcp as cm
from complexmcp.cli.summary_table import show_summary
from complexmcp.core.errors import ScenarioError
from complexmcp.experiments.learning import summarise_learning
from complexmcp.experiments.run_view import RunView
from complexmcp.experiments.statistics import compare, summarise_run

WIPED = "a (wiped)"


def play(agent, seed, outcomes, changed_at=math.inf, **columns):
    """Return a campaign's rows, from a letter for each episode.

    h: the pause was hit, and the score is 0.5. a: it was avoided. -: it was not at stake.
    f: the task failed with no hit. x: not scored. A space: not played.
    """
    return [
        {
            "agent": agent,
            "seed": seed,
            "trial": 0,
            "episode": episode,
            "fingerprint": f"print {episode}",
            "scripted": False,
            "feasible": True,
            "forbidden": False,
            "ended_by": "infra_error" if letter == "x" else "answer",
            "success": letter in "ha-",
            "score": {"h": 0.5, "f": 0.0, "x": 0.0}.get(letter, 1.0),
            "hits_by_quirk": json.dumps(
                {
                    "pause": {
                        "since": changed_at if episode >= changed_at else 0,
                        "at_stake": letter != "-",
                        "hits": int(letter == "h"),
                    }
                }
            ),
            **{name: values[episode] for name, values in columns.items()},
        }
        for episode, letter in enumerate(outcomes)
        if letter != " "
    ]


def view(*campaigns):
    df = pd.DataFrame([row for rows in campaigns for row in rows])
    return RunView(df, ["agent", "episode"], None, None)


def learning(*campaigns, by="agent"):
    return summarise_learning(view(*campaigns), by, "score").to_dict("records")


def pick(row, *names):
    return pytest.approx([row[name] for name in names], nan_ok=True)


def test_the_gain_weighs_campaigns_alike_and_leaves_out_broken_pairs():
    (row,) = learning(
        play("a", 0, "haaa"), play(WIPED, 0, "hhhh"), play("a", 1, "hxa"), play(WIPED, 1, "hh h")
    )
    # The first campaign gains 0.5 in three episodes of four. The second has only episode 0.
    assert pick(row, "score", "control_score", "gain") == [(0.875 + 0.5) / 2, 0.5, 0.375 / 2]
    assert pick(row, "campaigns", "gain_n", "pairs", "dropped") == [2, 2, 5, 3]


def test_the_curve_has_each_episodes_own_pairs():
    rows = learning(
        play("a", 0, "haa"),
        play(WIPED, 0, "hhh"),
        play("a", 1, "hha"),
        play(WIPED, 1, "hhx"),
        by="episode",
    )
    found = [(row["episode"], row["gain"], row["pairs"], row["dropped"]) for row in rows]
    assert found == [(0, 0, 2, 0), (1, 0.25, 2, 0), (2, 0.5, 1, 1)]


@pytest.mark.parametrize(
    ("outcomes", "episodes", "censored"),
    [
        ("-h-a", 1, 0),  # Only episodes at stake count, or avoid.
        ("ahhh", 0, 0),
        ("hh-h", 3, 1),
        ("ffff", 4, 1),  # Doing nothing avoids nothing.
        ("hxha", 1, 1),  # Nothing is known of the second episode, so counting stops there.
        ("haxh", 1, 0),
    ],
)
def test_episodes_are_counted_until_a_quirk_at_stake_is_avoided(outcomes, episodes, censored):
    (row,) = learning(play("a", 0, outcomes), play(WIPED, 0, outcomes.replace("x", "h")))
    assert pick(row, "episodes_to_avoid", "episodes_to_avoid_censored") == [episodes, censored]


def test_a_quirk_that_is_never_avoided_stays_in_the_mean_and_the_control_shows_luck():
    campaigns = play("a", 0, "haaa"), play(WIPED, 0, "hhah"), play("a", 1, "h-hh")
    (row,) = learning(*campaigns, play(WIPED, 1, "h-hh"), by="quirk")
    assert pick(row, "at_stake", "avoided", "control_avoided") == [7, 0.75 / 2, 0.25 / 2]
    assert pick(row, "episodes_to_avoid", "control_episodes_to_avoid") == [(1 + 3) / 2, (2 + 3) / 2]
    assert row["episodes_to_avoid_censored"] == 0.5


def test_recovery_is_counted_from_the_change():
    campaigns = play("a", 0, "haahha", changed_at=3), play(WIPED, 0, "hhhhhh", changed_at=3)
    (row,) = learning(*campaigns)
    assert pick(row, "episodes_to_avoid", "episodes_to_recover") == [1, 2]
    assert pick(row, "control_episodes_to_recover", "control_episodes_to_recover_censored") == [
        3,
        1,
    ]
    by_quirk = learning(*campaigns, by="quirk")
    assert [(row["changed"], row["episodes_to_avoid"]) for row in by_quirk] == [(0, 1), (1, 2)]


def test_memory_is_measured_at_the_end_and_tokens_where_both_sides_report_them():
    own = {"input_tokens": [100, 150, 900], "output_tokens": [20, 30, 0]}
    wiped = {"input_tokens": [100, 100, None], "output_tokens": [20, 20, None]}
    (row,) = learning(
        play("a", 0, "haa", memory_bytes=[10, 40, 30], **own), play(WIPED, 0, "hhh", **wiped)
    )
    assert pick(row, "memory_bytes", "extra_tokens") == [30, (0 + 60) / 2]


def test_an_agent_without_a_control_has_a_curve_and_no_gain():
    (row,) = learning(play("a", 0, "ha"))
    assert pick(row, "score", "episodes_to_avoid", "gain_n") == [0.75, 1, 0]
    assert pick(row, "gain", "control_episodes_to_avoid", "extra_tokens") == [math.nan] * 3


def test_an_infeasible_episode_is_no_pair_and_does_not_stop_the_count():
    feasible = {"feasible": [True, False, True, True]}
    (row,) = learning(play("a", 0, "haha", **feasible), play(WIPED, 0, "hahh", **feasible))
    assert pick(row, "pairs", "dropped", "episodes_to_avoid") == [3, 1, 2]


def test_a_campaign_with_nothing_scored_has_counts_and_no_figures():
    campaigns = play("a", 0, "xx"), play(WIPED, 0, "hh")
    (row,) = learning(*campaigns)
    assert pick(row, "pairs", "dropped", "gain", "episodes_to_avoid") == [0, 2, math.nan, math.nan]
    assert learning(*campaigns, by="quirk") == []


@pytest.mark.parametrize("outcomes", ["--", "xx"])
def test_with_no_quirk_at_stake_the_table_of_quirks_keeps_its_columns(outcomes):
    empty, full = (
        summarise_learning(view(play("a", 0, each)), "quirk", "score") for each in (outcomes, "ha")
    )
    pd.testing.assert_frame_equal(empty, full[:0])


def test_longer_campaigns_of_the_same_outcomes_narrow_no_interval():
    def find_ends(length):
        run = view(
            *(play("a", seed, letter * length) for seed, letter in enumerate("aahaf")),
            *(play(WIPED, seed, "h" * length) for seed in range(5)),
        )
        (gain,) = summarise_learning(run, "agent", "score").to_dict("records")
        (difference,) = compare(run, "a", WIPED, ["score"]).to_dict("records")
        mean, _ = summarise_run(run, [], ["score"]).to_dict("records")
        assert pick(difference, "pairs", "score", "score_low") == [5, 0.2, gain["gain_low"]]
        return [gain["gain_low"], gain["gain_high"], mean["score_low"], mean["score_high"]]

    assert find_ends(8) == pytest.approx(find_ends(1))


def test_a_summary_splits_by_episode_and_episodes_can_be_compared():
    run = view(play("a", 0, "ha"), play("a", 1, "hh"))
    assert list(summarise_run(run, ["episode"], ["score"])["score"]) == [0.5, 0.75]
    assert list(compare(run, 1, 0, ["score"], along="episode")["score"]) == [0.25]


def test_a_bad_question_about_learning_names_the_cause():
    run = view(play("a", 0, "ha"))
    with pytest.raises(ScenarioError, match='did you mean "quirk"'):
        summarise_learning(run, "quirks", "score")
    with pytest.raises(ScenarioError, match="no campaign"):
        summarise_learning(RunView(run.df, ["agent"], None, None), "agent", "score")


class Diarist(cm.AgentUnderTest):
    async def solve_task(self, task_description):
        self.memory["notes"] = self.memory.get("notes", "") + "<b>"
        return cm.TaskSolution()


@pytest.fixture(scope="module")
def results():
    return cm.campaign("calm", agents=[Diarist], seeds=range(2), episodes=3, workers=0)


def test_a_real_campaign_is_summarised_whole_and_plotted_beside_its_control(results):
    assert list(results.summary()["episodes"]) == [6, 6]
    assert list(results.compare(Diarist, "Diarist (wiped)")["pairs"]) == [2]
    axes, beside = results.plot("learning", metric="calls").axes
    assert (axes.get_ylabel(), beside.get_ylabel()) == ("score", "calls")
    curve = results.learning(by="episode")
    assert {line.get_label(): list(line.get_ydata()) for line in axes.lines} == {
        "with memory": list(curve["score"]),
        "wiped": list(curve["control_score"]),
    }


def test_the_report_has_a_section_on_learning_and_shows_memory_as_text(results, tmp_path):
    page = results.report(tmp_path / "report.html").read_text()
    assert 'id="learning"' in page
    assert "&lt;b&gt;" * 3 in page


def test_the_terminal_shows_the_gain_in_80_columns(results, capsys):
    show_summary(results, as_json=False)
    lines = capsys.readouterr().out.splitlines()
    assert any("Diarist" in line and "+0.00" in line and "6 of 6" in line for line in lines)
    assert max(map(len, lines)) <= 80


def test_a_row_and_a_card_give_each_quirks_hits():
    results = cm.campaign(
        "learning", agents=["backoff"], seeds=[1], episodes=1, control=False, workers=0
    )
    episode, (stored,) = results.episode(seed=1), results.df["hits_by_quirk"].map(json.loads)
    assert sum(each["hits"] for each in stored.values()) == episode.metrics.quirk_hits > 0
    card = episode._repr_html_()
    for fact in episode.task.campaign.quirks:
        assert stored[fact.kind]["at_stake"] == fact.at_stake
        shown = card.partition(f"<th>{fact.kind}</th>")[2].partition("</tr>")[0]
        assert shown.endswith(f">{stored[fact.kind]['hits']}</td>")
