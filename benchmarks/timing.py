"""Times calls by turns, since the speed of a shared host drifts."""

import statistics
import time
from collections.abc import Callable, Sequence


def by_turns(
    calls: Sequence[Callable[[], object]], rounds: int = 3, seconds: float = 0.5, pause: float = 0.2
) -> list[float]:
    """The median seconds of each call. A pause before each turn lets spinning threads sleep."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, samples, strict=True):
            time.sleep(pause)
            call()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                call()
                own.append(time.perf_counter() - start)
    return list(map(statistics.median, samples))
