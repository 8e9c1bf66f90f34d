"""The oracle carries out the OMG's reference diagrams. COMPLEXMCP_SEEDS=50 makes it thorough."""

import os

import pytest

import complexmcp as cm
from tests.processes.sketches import MIWG

FOLDER = MIWG / "Reference"
SEEDS = range(int(os.environ.get("COMPLEXMCP_SEEDS", "2")))
NAMES = ["A.1.0", "A.2.0", "A.2.1", "A.3.0", "A.4.0", "A.4.1", "B.1.0", "B.2.0"]
NAMES += ["C.1.0", "C.1.1", "C.2.0", "C.3.0", "C.4.0", "C.5.0", "C.6.0", "C.7.0"]
NAMES += ["C.8.0", "C.8.1", "C.9.0", "C.9.1", "C.9.2"]


@pytest.mark.skipif(not FOLDER.exists(), reason="the reference diagrams are not in ../shared")
@pytest.mark.filterwarnings("ignore:.*bpmn")
@pytest.mark.parametrize("name", NAMES)
def test_the_oracle_gets_a_full_score_and_doing_nothing_fails(name):
    for seed in SEEDS:
        episode = cm.run(FOLDER / f"{name}.bpmn", agent="oracle", seed=seed)
        assert (episode.metrics.score, episode.review.conformance) == (1, 1), episode.repro
    assert not cm.run(FOLDER / f"{name}.bpmn", agent="idle").metrics.success
