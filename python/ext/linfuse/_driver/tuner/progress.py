"""Tells on standard error how tuning goes."""

import sys
import time
from pathlib import Path

from linfuse._errors import name_source

_QUIET_SECONDS = 2.0


class Progress:
    def __init__(self, name: str, seconds: float, path: Path | None) -> None:
        self._name, self._seconds, self._path = name, seconds, path
        self._start = self._last_line = time.monotonic()
        self._tried = 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def started(self, call_seconds: float) -> None:
        self._say(f"the kernels of a call take {call_seconds * 1e3:.3g} ms")

    def tried(self, count: int, ratio: float) -> None:
        if time.monotonic() - self._last_line >= _QUIET_SECONDS:
            self._say(self._score(ratio))
        self._tried += count

    def gained(self, change: str, ratio: float) -> None:
        self._say(f"{change} takes {ratio:.2f} of the time")

    def dropped(self, reason: str) -> None:
        self._say(f"dropped a trial, since {reason}")

    def finished(self, ratio: float, is_exhausted: bool) -> None:
        reason = "nothing is left to try" if is_exhausted else "time is up"
        self._say(f"{reason}; {self._score(ratio)}")

    def _score(self, ratio: float) -> str:
        return f"tried {self._tried}, and a call takes {ratio:.2f} of the time"

    def _say(self, words: str) -> None:
        self._last_line = time.monotonic()
        line = f"tuning @{self._name}, {self.elapsed:.0f} of {self._seconds:g} s: {words}"
        print(name_source(self._path, line), file=sys.stderr, flush=True)
