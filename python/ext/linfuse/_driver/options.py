"""The options that decide an executable, as one value for `compile`, `explain` and pickles."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeAlias

from linfuse import _native
from linfuse._errors import ArgumentError
from linfuse._runtime.limits import usable_cores
from linfuse._stages.pipeline import default_pipeline
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

Libraries: TypeAlias = Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `compile` that have these names. `None` leaves a choice to the host."""

    entry: str | None
    threads: int | None
    constants: Mapping[int, Any]
    example: tuple[Any, ...] | None
    donate: Mapping[int, int]
    target: str | Target | None
    pipeline: Pipeline | None
    libraries: tuple[Path, ...]
    flush_subnormals: bool
    tune: float | None

    @classmethod
    def checked(
        cls,
        entry: str | None = None,
        threads: int | None = None,
        constants: Mapping[int, Any] | None = None,
        example: Sequence[Any] | None = None,
        donate: Mapping[int, int] | None = None,
        target: str | Target | None = None,
        pipeline: Pipeline | None = None,
        libraries: Libraries = (),
        flush_subnormals: bool = False,
        tune: float | None = None,
    ) -> "Options":
        """Refuse what is wrong with any program."""
        if not isinstance(entry, str | None):
            raise ArgumentError(f"entry has to be the name of a function, not {entry!r}")
        if threads is not None and not (is_int(threads) and 1 <= threads <= _native.MAX_THREADS):
            raise ArgumentError(
                f"threads has to be None or from 1 to {_native.MAX_THREADS}, not {threads!r}"
            )
        if not isinstance(target, str | Target | None):
            raise ArgumentError(f"target has to be a CPU's name, as 'x86-64-v3' is, not {target!r}")
        if not isinstance(pipeline, Pipeline | None):
            raise ArgumentError(f"pipeline has to be a linfuse.Pipeline, not {pipeline!r}")
        if not isinstance(example, list | tuple | None):
            raise ArgumentError(
                "example has to be a list with an entry for each argument, "
                f"not a {type(example).__name__}"
            )
        if not isinstance(flush_subnormals, bool):
            raise ArgumentError(f"flush_subnormals has to be a bool, not {flush_subnormals!r}")
        is_number = isinstance(tune, Real) and not isinstance(tune, bool)
        if tune is not None and not (is_number and tune >= 0):
            raise ArgumentError(f"tune has to be None or a number of seconds from 0, not {tune!r}")
        constants = _by_number("constants", constants, "{1: weights}")
        return cls(
            entry,
            threads and int(threads),
            constants,
            None if example is None else tuple(example),
            _donations(donate, constants),
            target,
            pipeline,
            _paths(libraries),
            flush_subnormals,
            None if tune is None else float(tune),
        )

    @property
    def specializes(self) -> bool:
        """Whether any option is about the arguments, and so means nothing without their types."""
        return bool(self.constants or self.donate) or self.example is not None

    def steps(self) -> Pipeline:
        return default_pipeline() if self.pipeline is None else self.pipeline

    def machine(self) -> Target:
        """What to compile for, with the host's choices filled in."""
        if isinstance(self.target, Target):
            target = replace(self.target, threads=self.threads or self.target.threads)
        else:
            threads = self.threads or min(usable_cores(), _native.MAX_THREADS)
            target = Target.named(self.target, threads)
        return replace(target, may_flush_subnormals=True) if self.flush_subnormals else target

    def runnable_machine(self) -> Target:
        machine = self.machine()
        if self.target is not None and (reason := machine.why_not_on_host()):
            raise ArgumentError(f"this machine cannot run code for {machine.cpu}: {reason}")
        return machine


def is_int(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _by_number(option: str, given: Mapping[int, Any] | None, sample: str) -> dict[int, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ArgumentError(
            f"{option} has to be a dict by the numbers of arguments, as in {sample}, "
            f"not a {type(given).__name__}"
        )
    for key in given:
        if not is_int(key) or key < 0:
            raise ArgumentError(
                f"a key of {option} is the number of an argument, counted from 0, not {key!r}"
            )
    return {int(key): given[key] for key in sorted(given)}


def _donations(donate: Mapping[int, int] | None, bound: Container[int]) -> dict[int, int]:
    donors: dict[int, int] = {}
    for number, result in _by_number("donate", donate, "{argument: result}").items():
        if not is_int(result) or result < 0:
            raise ArgumentError(
                f"a value of donate is the number of a result, counted from 0, not {result!r}"
            )
        if number in bound:
            raise ArgumentError(f"cannot donate argument {number}, which is bound as a constant")
        if (first := donors.setdefault(int(result), number)) != number:
            raise ArgumentError(f"cannot donate arguments {first} and {number} to one result")
    return {number: result for result, number in donors.items()}


def _paths(libraries: Libraries) -> tuple[Path, ...]:
    is_list = isinstance(libraries, Iterable) and not isinstance(libraries, str | bytes)
    given = list(libraries) if is_list else []
    if not is_list or not all(isinstance(path, str | os.PathLike) for path in given):
        raise ArgumentError(f"libraries has to be a list of paths, not {libraries!r}")
    return tuple(Path(os.fsdecode(path)).absolute() for path in given)
