"""Race the `torch.compile` backend against eager PyTorch and Inductor, on whole jobs.

Each backend gets a process of its own and empty caches, and they take turns, round by round. The
first two rounds warm up. A ratio is linfuse's time over that of the faster peer.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

BACKENDS = ("eager", "inductor", "linfuse")
WARMING_ROUNDS = 2
# Long enough for the threads that one backend left spinning to fall asleep.
PAUSE_SECONDS = 0.1

_worker: dict[str, Any] = {}


def set_up(job: str, backend: str, options: dict[str, Any], cache: str) -> float:
    """In a worker. Returns the job's tolerance."""
    os.environ.update(LINFUSE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int(options.get("freeze", False)))
    import jobs
    import torch

    compile = partial(torch.compile, backend=backend, disable=backend == "eager")
    torch.manual_seed(0)
    make = getattr(jobs, job)
    _worker["run"] = make(partial(compile, options=options) if backend == "linfuse" else compile)
    return jobs.TOLERANCES[make]


def run_round(seed: int) -> tuple[float, np.ndarray]:
    """In a worker."""
    import torch

    torch.manual_seed(seed)
    start = time.perf_counter()
    result = _worker["run"]()
    return time.perf_counter() - start, result.float().numpy()


def race(job: str, arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    spawning = multiprocessing.get_context("spawn")
    times: dict[str, list[float]] = {backend: [] for backend in arguments.backends}
    errors = dict.fromkeys(times, 0.0)
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory(prefix="linfuse-race-"))
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawning)) for name in times}
        for backend, worker in workers.items():
            tolerance = worker.submit(set_up, job, backend, arguments.options, cache).result()
        for seed in range(WARMING_ROUNDS + arguments.rounds):
            results = []
            for backend, worker in workers.items():
                time.sleep(PAUSE_SECONDS)
                seconds, result = worker.submit(run_round, seed).result()
                times[backend].append(seconds)
                results.append(result)
                error = np.abs(result - results[0]).max() / np.abs(results[0]).max()
                errors[backend] = float(np.maximum(errors[backend], error))
    if not errors["linfuse"] <= tolerance:
        raise SystemExit(f"{job}: linfuse is wrong by {errors['linfuse']:.1e}")
    steady = {backend: np.array(own[WARMING_ROUNDS:]) for backend, own in times.items()}
    best = min((own for backend, own in steady.items() if backend != "linfuse"), key=np.median)
    return {
        backend: {
            "warm_up_s": sum(times[backend][:WARMING_ROUNDS]),
            "round_s": float(np.median(own)),
            "ratio": float(np.median(own / best)),
            "error": errors[backend],
        }
        for backend, own in steady.items()
    }


def main() -> None:
    import jobs

    names = [job.__name__ for job in jobs.MAIN + jobs.OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(names)}; by default the first four")
    parser.add_argument("--options", type=json.loads, default='{"freeze": true, "fallback": false}')
    parser.add_argument(
        "--no-inductor",
        dest="backends",
        action="store_const",
        const=("eager", "linfuse"),
        default=BACKENDS,
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(names):
        parser.error(f"there is no job {unknown.pop()}")

    results = {}
    print(
        f"{'job':18} {'backend':9} {'warm-up, s':>10} {'round, ms':>10} {'ratio':>6} {'error':>8}"
    )
    for job in arguments.jobs or names[: len(jobs.MAIN)]:
        results[job] = race(job, arguments)
        for backend, row in results[job].items():
            figures = f"{row['warm_up_s']:10.1f} {1e3 * row['round_s']:10.1f} {row['ratio']:6.2f}"
            print(f"{job:18} {backend:9} {figures} {row['error']:8.1e}", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    mean = statistics.geometric_mean(rows["linfuse"]["ratio"] for rows in results.values())
    print(f"linfuse's geometric mean: {mean:.2f}")


if __name__ == "__main__":
    main()
