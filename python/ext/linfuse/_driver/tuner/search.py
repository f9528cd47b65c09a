"""Climbs from one trial to a faster one, with a change to each kernel that matters at a time.

Kernels are timed one by one, so a trial tells which of its changes gain. Those alone are then built
and timed again, since the best of many noisy measurements is mostly luck.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from linfuse._driver.tuner.choices import Change, Choices
from linfuse._driver.tuner.progress import Progress
from linfuse._driver.tuner.trials import Trial
from linfuse._errors import Error
from linfuse._runtime.compare import difference
from linfuse._runtime.outputs import call_on_copies

_LEAST_SHARE = 0.02  # Of a call's time, for a kind of kernel to be tuned.
_MOST_KINDS = 8  # At a time. One change that fails takes the others of its trial with it.
_GAIN = 0.97  # A change has to take less than this share of the time, twice.
_HOPELESS = 1.3  # Two turns are enough to tell.
_TURNS = 5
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
        if self._agrees(trial):
            ours, theirs = self._race(trial, _TURNS)
            if (ratio := float(np.median(ours.sum(1) / theirs.sum(1)))) < 1:
                self._accept(trial, ratio, ours)
                self._progress.gained(words, ratio)

    def step(self) -> bool:
        """Make one trial. Returns false if nothing was left to try."""
        if not (changes := self._next_changes()):
            return False
        self._tried += changes
        self._progress.tried(len(changes), self.ratio)
        if not (trial := self._checked(self.best.choices.changed(changes))):
            return True
        ratios = self._ratios(trial, changes, _TURNS)[0]
        winners = [change for change, ratio in zip(changes, ratios, strict=True) if ratio < _GAIN]
        if winners and winners != changes:
            trial = self._checked(self.best.choices.changed(winners))
        if winners and trial:
            ratios, whole, laps = self._ratios(trial, winners, 3 * _TURNS)
            weights = [self.seconds[change.site.kind] for change in winners]
            if np.average(ratios, weights=weights) < _GAIN and whole < 1:
                self._accept(trial, whole, laps)
                for change, ratio in zip(winners, ratios, strict=True):
                    self._queues.pop(kind := change.site.kind, None)
                    words = f"{trial.bench.places[kind]}: {change.words}"
                    self._progress.gained(words, float(ratio))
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

    def _checked(self, choices: Choices) -> Trial | None:
        """The trial of `choices`, if it can be built and gives the right results."""
        try:
            trial = self.best.bench.trial(choices)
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

    def _ratios(
        self, trial: Trial, changes: list[Change], turns: int
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """The trial's time over the best's in each changed kernel and in all, and its own laps."""
        kinds = [change.site.kind for change in changes]
        ours, theirs = self._race(trial, turns, kinds)
        each = np.median(ours[:, kinds] / theirs[:, kinds], axis=0)
        return each, float(np.median(ours.sum(1) / theirs.sum(1))), ours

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

    def _accept(self, trial: Trial, ratio: float, laps: np.ndarray) -> None:
        self.best, self.ratio, self.seconds = trial, self.ratio * ratio, np.median(laps, axis=0)
