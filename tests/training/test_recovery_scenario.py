import pytest

import complexmcp as cm
from complexmcp.training.splits import FIRST_TRAIN_SEED


@pytest.mark.parametrize("seed", [0, 1, FIRST_TRAIN_SEED + 2, FIRST_TRAIN_SEED + 3])
def test_only_an_agent_that_checks_its_work_succeeds(seed):
    oracle = cm.run("recovery", agent="oracle", seed=seed)
    assert (oracle.metrics.score, oracle.solution.status) == (1, "done")
    assert "silent_noop" in {call.fault for call in oracle.calls if call.fault_hit}
    assert len({step.tool.partition("_")[0] for step in oracle.task.golden_path}) > 2
    for careless in ("naive", "hasty"):
        assert not cm.run("recovery", agent=careless, seed=seed).metrics.success


def test_it_is_the_faults_that_defeat_the_careless():
    calm = cm.run("recovery", agent="idle").scenario.model_copy(update={"faults": ()})
    assert cm.run(calm, agent="naive").metrics.success
