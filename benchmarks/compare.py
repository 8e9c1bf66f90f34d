"""Measures an episode of ours beside one of ARE's, in CPU time. Run it with `make bench`.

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
    def __init__(self, python, script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([python, HERE / script], **pipes)
        self.start = json.loads(self.process.stdout.readline())
        self.ms = {job: [] for job in self.start["jobs"]}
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
    ours = Worker(sys.executable, "our_episode.py")
    for _ in range(options.rounds):
        are.round()
        ours.round()
    theirs = are.ms["episode"]
    print(f"{'ARE, reused world':<28}{median(theirs):8.2f} ms")
    for job, times in ours.ms.items():
        ratio = median(a / b for a, b in zip(theirs, times, strict=True))
        print(f"{'ours, ' + job:<28}{median(times):8.2f} ms{ratio:8.1f} times as fast")
    for name, worker in (("ARE", are), ("ours", ours)):
        start = worker.start
        print(
            f"{name}: import {start['import_s']:.2f} s, with the first episode "
            f"{start['first_s']:.2f} s, peak memory {worker.peak_mb:.0f} MB"
        )
        worker.process.communicate()


if __name__ == "__main__":
    main()
