"""This benchmark measures a large stored sweep: memory, time to summarise, and worker scaling.

Run `python benchmarks/big_sweep.py [EPISODES]` on an otherwise idle machine. It needs psutil.
`--load-only` measures only loading and summarising, on copies of a small sweep's rows.
"""

import argparse
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

from complexmcp.runner.stored_trace import FILE_NAME
from complexmcp.store.database import Store
from complexmcp.store.records import Key, StoredEpisode, _dump_row, load_row

AGENTS = ["naive", "oracle"]
TOOLS = [10, 30]
SLICES = 5
REAL_SEEDS = 25

# Each is timed from a new process's start to its end.
SWEEP = f"""
import sys, complexmcp as cm
seeds, workers = map(int, sys.argv[2:])
cm.sweep("storm", agents={AGENTS}, tools={TOOLS}, seeds=range(seeds), workers=workers,
         out=sys.argv[1], progress=False)
"""
SUMMARY = """
import resource, sys, time, complexmcp as cm
assert cm.load(sys.argv[1]).summary()["episodes"].sum() == int(sys.argv[2])
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
print(f"load and summary: {time.process_time():.1f} s of CPU, peak {peak / 1e6:.0f} MB")
"""


def watch(code: str, *arguments: object) -> tuple[float, list[tuple[float, float]]]:
    """Run code, and return its seconds and samples of its and its largest child's resident MB."""
    started = time.perf_counter()
    process = psutil.Popen([sys.executable, "-c", code, *map(str, arguments)])
    samples = []
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            children = [each.memory_info().rss for each in process.children()]
            samples.append((process.memory_info().rss / 1e6, max(children, default=0) / 1e6))
        time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "python")
    return time.perf_counter() - started, samples


def peaks(samples: list[float]) -> str:
    edges = [len(samples) * place // SLICES for place in range(SLICES + 1)]
    slices = (samples[edges[place] : edges[place + 1]] for place in range(SLICES))
    return " ".join(f"{max(each, default=0):4.0f}" for each in slices)


def copy_episodes(out: Path, seeds: int) -> None:
    """Fill a store up to this many seeds with copies of its episodes, each with its own digest."""
    with closing(sqlite3.connect(out / FILE_NAME)) as db:
        real = db.execute(
            "SELECT variant, seed, tools, agent, trial, scored, row, task, trace "
            "FROM episodes JOIN traces USING (id) JOIN tasks USING (variant, seed)"
        ).fetchall()

    def make_copies() -> Iterator[StoredEpisode]:
        for *parts, scored, text, task, trace in real:
            key, row = Key(*parts), load_row(text)
            for seed in range(key.seed + REAL_SEEDS, seeds, REAL_SEEDS):
                copy = _dump_row(row | {"seed": seed, "digest": uuid.uuid4().hex})
                yield StoredEpisode(key._replace(seed=seed), scored, copy, task, trace)

    Store(out).add(make_copies())


def measure_loading(seeds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        watch(SWEEP, folder, min(seeds, REAL_SEEDS), 1)
        copy_episodes(Path(folder), seeds)
        watch(SUMMARY, folder, seeds * len(AGENTS) * len(TOOLS))


def measure_sweeps(seeds: int) -> None:
    episodes = seeds * len(AGENTS) * len(TOOLS)
    took_s = {}
    with tempfile.TemporaryDirectory() as folder:
        for workers in (1, 2):
            out = Path(folder, str(workers))
            took_s[workers], samples = watch(SWEEP, out, seeds, workers)
            rate = episodes / took_s[workers]
            print(
                f"workers={workers}: {episodes:,} in {took_s[workers]:.1f} s, {rate:.0f} a second"
            )
            print(f"  peak MB in each fifth, parent: {peaks([each[0] for each in samples])}")
            print(f"  peak MB in each fifth, worker: {peaks([each[1] for each in samples])}")
        print(f"two workers against one: {took_s[1] / took_s[2]:.2f} times")
        print(f"store: {sum(each.stat().st_size for each in out.iterdir()) / 1e6:.0f} MB")
        watch(SUMMARY, out, episodes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", nargs="?", type=int, default=100_000)
    parser.add_argument("--load-only", action="store_true")
    options = parser.parse_args()
    measure = measure_loading if options.load_only else measure_sweeps
    measure(options.episodes // (len(AGENTS) * len(TOOLS)))
