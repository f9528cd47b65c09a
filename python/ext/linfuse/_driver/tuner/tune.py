"""Tunes one program for so many seconds, unless the cache has the winners."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

from linfuse._driver.build import Code, Unit
from linfuse._driver.options import Options
from linfuse._driver.specialization import Specialization
from linfuse._driver.tuner.choices import Choices, drop_own_schedule, has_own_schedule
from linfuse._driver.tuner.progress import Progress
from linfuse._driver.tuner.search import Search
from linfuse._driver.tuner.trials import Bench
from linfuse._errors import ArgumentError, ExecutionError
from linfuse._runtime import cache as disk
from linfuse._runtime.arguments import convert
from linfuse._runtime.signature import Signature, Slot
from linfuse._target.target import Target

_TRIALS_AHEAD = 2  # A step may take two builds, and the winners take one more.


@dataclass(frozen=True)
class _Tuned:
    code: Code
    seconds: float  # What it was given. Infinity if that was enough to try everything.
    choices: Choices
    keeps_own_schedule: bool  # Whether the choices start from the program's own attributes.


def tuned_code(
    read: Callable[[], Unit],
    options: Options,
    special: Specialization,
    key: str | None,
    path: Path | None,
) -> Code | None:
    """None if there are neither winners nor seconds. `key` is that of the plain code, if any."""
    key = key and disk.key_of(key, "tuned on", Target.named(None, 1))
    known: _Tuned | None = disk.load(key) if key else None
    if options.tune and options.tune > (known.seconds if known else 0):
        known = _tune(read, options, special, known, path)
        if key:
            disk.store(key, known)
    return known.code if known else None


def _tune(
    read: Callable[[], Unit],
    options: Options,
    special: Specialization,
    known: _Tuned | None,
    path: Path | None,
) -> _Tuned:
    unit, seconds = read(), float(options.tune or 0)
    arguments = _arguments(unit.signature, options, special)
    is_scheduled, first = has_own_schedule(unit.module), Bench(unit, options, special)
    progress = Progress(unit.signature.name, seconds, path)
    start = first.trial(Choices())
    try:
        search = Search(start, arguments, progress)
    except ExecutionError as fault:
        raise ExecutionError(
            f"{fault}\nThat was while tuning, on the arrays of example, and on random ones where "
            "it has none"
        ) from None
    progress.started(search.seconds.sum())
    usual = progress.elapsed

    benches = {True: first}
    if is_scheduled:  # A plan in the source also keeps its operands from being laid out anew.
        drop_own_schedule((unit := read()).module)
        benches[False] = Bench(unit, options, special)
        search.offer(benches[False].trial(Choices()), "the default schedule")
    if known and known.choices != Choices():
        search.offer(benches[known.keeps_own_schedule].trial(known.choices), "the last tuning")

    is_exhausted = False
    while not is_exhausted and (before := progress.elapsed) + _TRIALS_AHEAD * usual <= seconds:
        is_exhausted = not search.step()
        usual = (usual + progress.elapsed - before) / 2
    progress.finished(search.ratio, is_exhausted)
    bench, choices = search.best.bench, search.best.choices
    return _Tuned(bench.code(choices), inf if is_exhausted else seconds, choices, bench is first)


def _arguments(signature: Signature, options: Options, special: Specialization) -> list[Any]:
    """What to call the program on. Those of the example that are only shapes become random."""
    if signature.has_side_effects or options.libraries:
        raise ArgumentError(
            f"cannot tune @{signature.name}: that calls it many times, and it may have side "
            "effects, through an external function or a mutable global"
        )
    for position, slot in enumerate(signature.parameters):
        if None in slot.shape and signature.numbers[position] not in special.hints:
            raise ArgumentError(
                f"tune needs an example for {signature.label(position)}, since {slot.type} has a "
                "dynamic size; give an array or a shape"
            )

    def argument(number: int, slot: Slot, sample: Any) -> Any:
        given = options.example[number] if options.example else None
        if not isinstance(given, tuple | list | None):
            with suppress(ArgumentError):  # Its shape is all that an example has to get right.
                return convert(given, replace(slot, is_written=False, donated_to=None), "")
        return sample

    return list(map(argument, signature.numbers, signature.parameters, special.samples(signature)))
