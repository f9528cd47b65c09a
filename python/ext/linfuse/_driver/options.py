"""The options that decide an executable, as one value for `compile`, `explain` and pickles."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from linfuse import _native
from linfuse._errors import ArgumentError
from linfuse._runtime.limits import usable_cores
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

Libraries: TypeAlias = Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `compile` that have these names. `None` leaves a choice to the host."""

    entry: str | None
    threads: int | None
    constants: Mapping[int, Any]
    target: str | Target | None
    pipeline: Pipeline | None
    libraries: tuple[Path, ...]

    @classmethod
    def checked(
        cls,
        entry: str | None = None,
        threads: int | None = None,
        constants: Mapping[int, Any] | None = None,
        target: str | Target | None = None,
        pipeline: Pipeline | None = None,
        libraries: Libraries = (),
    ) -> "Options":
        """Refuse what is wrong with any program."""
        if not isinstance(entry, str | None):
            raise ArgumentError(f"entry has to be the name of a function, not {entry!r}")
        if threads is not None and not (_is_int(threads) and 1 <= threads <= _native.MAX_THREADS):
            raise ArgumentError(
                f"threads has to be None or from 1 to {_native.MAX_THREADS}, not {threads!r}"
            )
        if not isinstance(target, str | Target | None):
            raise ArgumentError(f"target has to be a CPU's name, as 'x86-64-v3' is, not {target!r}")
        if not isinstance(pipeline, Pipeline | None):
            raise ArgumentError(f"pipeline has to be a linfuse.Pipeline, not {pipeline!r}")
        threads = threads and int(threads)
        return cls(entry, threads, _by_number(constants), target, pipeline, _paths(libraries))

    def machine(self) -> Target:
        """What to compile for, with the host's choices filled in."""
        if isinstance(self.target, Target):
            return replace(self.target, threads=self.threads or self.target.threads)
        return Target.named(self.target, self.threads or min(usable_cores(), _native.MAX_THREADS))

    def runnable_machine(self) -> Target:
        machine = self.machine()
        if reason := machine.why_not_on_host():
            raise ArgumentError(f"this machine cannot run code for {machine.cpu}: {reason}")
        return machine


def _is_int(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _by_number(constants: Mapping[int, Any] | None) -> dict[int, Any]:
    if constants is None:
        return {}
    if not isinstance(constants, Mapping):
        raise ArgumentError(
            "constants has to map the numbers of arguments to values, as in {1: weights}, "
            f"and is a {type(constants).__name__}"
        )
    for key in constants:
        if not _is_int(key) or key < 0:
            raise ArgumentError(
                f"a key of constants is the number of an argument, counted from 0, not {key!r}"
            )
    return {int(key): constants[key] for key in sorted(constants)}


def _paths(libraries: Libraries) -> tuple[Path, ...]:
    is_list = isinstance(libraries, Iterable) and not isinstance(libraries, str | bytes)
    given = list(libraries) if is_list else []
    if not is_list or not all(isinstance(path, str | os.PathLike) for path in given):
        raise ArgumentError(f"libraries has to be a list of paths, not {libraries!r}")
    return tuple(Path(os.fsdecode(path)).absolute() for path in given)
