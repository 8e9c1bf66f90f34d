"""The half of a benchmark that lives in the measured process. `compare.py` is the other half."""

import json
import resource
import sys
import time

BURST_CPU_S = 0.15


def serve(load, make_jobs):
    """Report the cost of `load`, then time a burst of each job that standard input names."""
    started = time.process_time()
    load()
    loaded = time.process_time()
    jobs = make_jobs()
    next(iter(jobs.values()))()
    first = time.process_time()
    for job in jobs.values():
        job()
    tell(import_s=loaded - started, first_s=first - started, jobs=list(jobs))
    for line in sys.stdin:
        job, runs, started = jobs[line.strip()], 0, time.process_time()
        while (spent := time.process_time() - started) < BURST_CPU_S:
            job()
            runs += 1
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        tell(ms=1000 * spent / runs, peak_mb=peak_mb)


def tell(**figures):
    print(json.dumps(figures), flush=True)
