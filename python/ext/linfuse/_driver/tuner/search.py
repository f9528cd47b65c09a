"""Climbs from one trial to a faster one, with a change to each kernel that matters at a time.

Kernels are timed one by one, so a trial tells which of its changes gain. Those alone are then built
and timed again, since the best of many noisy measurements is mostly luck.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from linfuse._driver.tuner.choices import Change
from linfuse._driver.tuner.progress import Progress
from linfuse._driver.tuner.trials import Trial
from linfuse._errors import Error
from linfuse._runtime.compare import difference
from linfuse._runtime.outputs import call_on_copies

_LEAST_SHARE = 0.02  # Of a call's time, for a kind of kernel to be tuned.
_MOST_KINDS = 8  # At a time. One change that fails takes the others of its trial with it.
_GAIN = 0.97  # A change has to take less than this share of the time, twice.
_HOPELESS = 1.3  # Two turns are enough to tell.
_TURNS, _CONFIRMING_TURNS = 5, 11
_TURN_SECONDS = 0.015
_TICK_SECONDS = 1e-9  # Added to each time, so that a kernel which did not run has a ratio too.


class Search:
    def __init__(self, start: Trial, arguments: Sequence[Any], progress: Progress) -> None:
        self.best, self.ratio = start, 1.0  # Its time over that of `start`.
        self._arguments, self._progress = arguments, progress
        self._expected, _ = call_on_copies(start.executable, arguments)
        self.seconds = self._turn(start)  # Of each kind of kernel in the best trial.
        self._queues: dict[int, list[Change]] = {}
        self._tried: list[Change] = []

    def offer(self, trial: Trial, words: str) -> None:
        """Go on from `trial`, which may be of another bench, if it is faster as a whole."""
        before = self.ratio
        if self._agrees(trial) and self._keep_if_faster(trial, *self._race(trial, _TURNS)):
            self._progress.gained(words, self.ratio / before)

    def step(self) -> bool:
        """Make one trial. Returns false if nothing was left to try."""
        if not (changes := self._next_changes()):
            return False
        self._tried += changes
        self._progress.tried(len(changes), self.ratio)
        trial, is_confirming = self._checked(changes), False
        while trial:
            kinds = [change.kind for change in changes]
            ours, theirs = self._race(trial, _CONFIRMING_TURNS if is_confirming else _TURNS, kinds)
            ratios = np.median(ours[:, kinds] / theirs[:, kinds], axis=0)
            winners = [each for each, ratio in zip(changes, ratios, strict=True) if ratio < _GAIN]
            if winners != changes:
                trial, changes = self._checked(winners) if winners else None, winners
            elif is_confirming:
                if self._keep_if_faster(trial, ours, theirs):
                    for change, ratio in zip(changes, ratios, strict=True):
                        del self._queues[change.kind]
                        place = trial.bench.places[change.kind]
                        self._progress.gained(f"{place}: {change.words}", ratio)
                break
            is_confirming = True
        return True

    def _next_changes(self) -> list[Change]:
        """One for each of the slowest kinds that has any left."""
        least = max(_LEAST_SHARE * self.seconds.sum(), 2 * _TICK_SECONDS)
        kinds = [int(n) for n in np.argsort(-self.seconds[:-1]) if self.seconds[n] >= least]
        if unknown := {kind for kind in kinds if kind not in self._queues}:
            found = self.best.bench.proposals(self.best.choices, unknown)
            for kind in unknown:
                self._queues[kind] = [c for c in found.of_kind(kind) if c not in self._tried]
        waiting = [self._queues[kind] for kind in kinds if self._queues[kind]]
        return [queue.pop(0) for queue in waiting[:_MOST_KINDS]]

    def _checked(self, changes: list[Change]) -> Trial | None:
        """The best trial with `changes`, if it can be built and gives the right results."""
        try:
            trial = self.best.bench.trial(self.best.choices.changed(changes))
        except Error as error:
            self._progress.dropped(str(error))
            return None
        return trial if self._agrees(trial) else None

    def _agrees(self, trial: Trial) -> bool:
        try:
            outputs, _ = call_on_copies(trial.executable, self._arguments)
        except Error as error:
            self._progress.dropped(str(error))
            return False
        for name, expected in self._expected.items():
            if found := difference(outputs[name], expected):
                self._progress.dropped(f"{name} is not the default's: {found}")
                return False
        return True

    def _race(
        self, trial: Trial, turns: int, kinds: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """The seconds of `trial` and of the best. They take turns, as a machine's speed drifts."""
        ours: list[np.ndarray] = []
        theirs: list[np.ndarray] = []
        sides = [(trial, ours), (self.best, theirs)]
        while len(ours) < turns:
            sides.reverse()
            for each, own in sides:
                own.append(self._turn(each))
            if kinds and len(ours) == 2:
                least, usual = (np.min(own, axis=0)[list(kinds)] for own in (ours, theirs))
                if (least > _HOPELESS * usual).all():
                    break
        return np.array(ours), np.array(theirs)

    def _turn(self, trial: Trial) -> np.ndarray:
        """The first calls find the caches as another trial left them, so they do not count."""
        end = time.perf_counter() + _TURN_SECONDS
        laps = [trial.lap(self._arguments)]
        while time.perf_counter() < end:
            laps.append(trial.lap(self._arguments))
        return np.asarray(np.median(laps[len(laps) // 2 :], axis=0) + _TICK_SECONDS)

    def _keep_if_faster(self, trial: Trial, ours: np.ndarray, theirs: np.ndarray) -> bool:
        """A kernel may gain at the cost of others, so it is the whole call that counts."""
        if (ratio := float(np.median(ours.sum(1) / theirs.sum(1)))) < 1:
            self.best, self.ratio, self.seconds = trial, self.ratio * ratio, np.median(ours, axis=0)
        return ratio < 1
