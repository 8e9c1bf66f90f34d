"""This benchmark compares our episode with ARE's, in CPU time. Run it with `make bench`.

A machine's speed drifts, so the two take turns in short bursts, and each ratio is the median of
the ratios within a round.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent


class Worker:
    """A worker is a measured process, which times a burst of each job in every round."""

    def __init__(self, python, script, wanted=bool):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, HERE / script], **pipes)
        self.start = json.loads(self.process.stdout.readline())
        self.ms = {job: [] for job in self.start["jobs"] if wanted(job)}
        self.peak_mb = 0

    def round(self):
        for job, times in self.ms.items():
            print(job, file=self.process.stdin, flush=True)
            burst = json.loads(self.process.stdout.readline())
            times.append(burst["ms"])
            self.peak_mb = burst["peak_mb"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--are-python", required=True, help="the Python of ARE's environment")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    are = Worker(options.are_python, "are_episode.py")
    ours = Worker(sys.executable, "our_episode.py", lambda job: "seed" in job)
    large = Worker(sys.executable, "our_episode.py", lambda job: "seed" not in job)
    for _ in range(options.rounds):
        for worker in (are, ours, large):
            worker.round()
    times = {"ARE, reused world": are.ms["episode"], **ours.ms, **large.ms}

    def ratio(first, second):
        return median(a / b for a, b in zip(times[first], times[second], strict=True))

    for job, each in times.items():
        against_are = f"{ratio('ARE, reused world', job):7.1f} times ARE" if "seed" in job else ""
        print(f"{job:<26}{median(each):9.2f} ms{against_are}")
    print(f"1,000 tools against 30: {ratio('script, 1,000 tools', 'script, repeated seed'):.2f}")
    print(f"a call of 5,000 against one of 50: {ratio('5,000 calls', '50 calls') / 100:.2f}")
    for name, worker in (("ARE", are), ("ours", ours), ("ours, the large cases", large)):
        start = worker.start
        print(
            f"{name}: import {start['import_s']:.2f} s, with the first episode "
            f"{start['first_s']:.2f} s, peak memory {worker.peak_mb:.0f} MB"
        )
        worker.process.communicate()


if __name__ == "__main__":
    main()
