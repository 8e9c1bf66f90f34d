import pytest

import complexmcp as cm


def test_the_command_stores_campaigns_that_replay_and_can_gain_a_control(command):
    line = "campaign calm --agent a=oracle --seeds 1 --episodes 2 --workers 0 --out run"
    command(f"{line} --no-control")
    assert list(cm.load("run").df.agent) == ["a", "a"]
    command(line)
    assert list(cm.load("run").df.agent) == ["a", "a (wiped)"] * 2
    assert "4 of 4 episodes replay exactly" in command("replay run").out


@pytest.mark.parametrize(
    ("memory", "message"), [("{", "expected a JSON object"), ("[]", "the memory must be a dict")]
)
def test_a_bad_starting_memory_is_refused(command, memory, message):
    printed = command(f"run calm --agent oracle --memory {memory}", code=2)
    assert f"--memory: {message}" in printed.err
