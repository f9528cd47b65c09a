"""A sequence of passes and Python functions."""

import functools
import itertools
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from mlir import ir
from mlir._mlir_libs import get_dialect_registry
from mlir.passmanager import PassManager

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir import ops
from linfuse.passes._pass import Pass, suggest

# Importing the native module registered the passes. This is for the contexts made from now on.
_native.register_extensions(get_dialect_registry())

_logger = logging.getLogger("linfuse")

Step: TypeAlias = "Pass | Pipeline | Callable[[ir.Module], object]"


class Timing(NamedTuple):
    """How long a step took. `step` is its path, such as "bufferize/cse"."""

    step: str
    seconds: float


class _Leaf(NamedTuple):
    path: str
    step: Pass | Callable[[ir.Module], object]


class Pipeline:
    """An immutable sequence of steps that change a module in place.

    A step is a pass from `linfuse.passes`, a function that takes the module, or another
    `Pipeline`. It goes by the name of its function, or by the pipeline's `name`. A step of a
    nested pipeline is "outer/inner", or just "inner" where that is unambiguous.

    Without Python steps, `str(pipeline)` is what `linfuse opt` and `mlir-opt` accept.
    """

    def __init__(self, steps: Iterable[Step] = (), name: str = "pipeline") -> None:
        if isinstance(steps, str) or not isinstance(steps, Iterable):
            raise PipelineError(f"a Pipeline takes a list of steps, not {steps!r}")
        self._steps = tuple(steps)
        self._name = name
        for step in self._steps:
            _check_step(step)

    @property
    def name(self) -> str:
        """What the pipeline goes by as a step of another."""
        return self._name

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the steps, in order."""
        return tuple(map(_name_of, self._steps))

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, name: str) -> Step:
        """Return the step called `name`."""
        return self._find(name)[1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and (self.name, *self) == (other.name, *other)

    def __hash__(self) -> int:
        return hash((self._name, self.names))

    def __repr__(self) -> str:
        return f"Pipeline([{', '.join(self.names)}], name={self._name!r})"

    def __str__(self) -> str:
        return _textual(self._leaves())

    def insert_before(self, name: str, *steps: Step) -> "Pipeline":
        """Return a pipeline that runs `steps` before the step called `name`."""
        return self.replace(name, *steps, self[name])

    def insert_after(self, name: str, *steps: Step) -> "Pipeline":
        """Return a pipeline that runs `steps` after the step called `name`."""
        return self.replace(name, self[name], *steps)

    def drop(self, name: str) -> "Pipeline":
        """Return a pipeline without the step called `name`."""
        return self.replace(name)

    def replace(self, name: str, *steps: Step) -> "Pipeline":
        """Return a pipeline that runs `steps` in place of the step called `name`."""
        return self._splice(self._find(name)[0], steps)

    def run(
        self,
        module: ir.Module,
        *,
        dump_dir: str | os.PathLike[str] | None = None,
        timed: bool = False,
        verify: bool = True,
    ) -> list[Timing]:
        """Run the steps on `module`, in place.

        Args:
            module: What to change. Handles to its ops do not survive a pass.
            dump_dir: Where to write the IR as it is at first and after each step.
            timed: Whether to time each step.
            verify: Whether to verify the IR at first and after each step. A pass may abort the
                process on invalid IR, so turn this off only for steps that you trust.

        Returns:
            With `timed`, a `Timing` for each pass and function. Otherwise nothing.

        Raises:
            PipelineError: A pass failed, or the IR is invalid.
        """
        if not isinstance(module, ir.Module):
            raise PipelineError(f"run needs an mlir.ir.Module, not a {type(module).__name__}")
        timings = []
        with module.context, ir.Location.unknown():
            if verify:
                _verify(module, "the module is invalid")
            _dump(module, dump_dir, 0, "input")
            batches = _batches(self._leaves(), singly=timed or dump_dir is not None)
            for number, batch in enumerate(batches, start=1):
                _logger.debug("%s", batch[0].path)
                start = time.perf_counter()
                _run_batch(batch, module, verify)
                timings.append(Timing(batch[0].path, time.perf_counter() - start))
                _dump(module, dump_dir, number, batch[0].path)
        return timings if timed else []

    def _walk(self) -> Iterator[tuple[tuple[int, ...], str, Step]]:
        """Yield the position, the path and the step itself, for the steps at every depth."""
        for index, step in enumerate(self._steps):
            name = _name_of(step)
            yield (index,), name, step
            if isinstance(step, Pipeline):
                for position, path, inner in step._walk():
                    yield (index, *position), f"{name}/{path}", inner

    def _leaves(self) -> list[_Leaf]:
        return [_Leaf(path, s) for _, path, s in self._walk() if not isinstance(s, Pipeline)]

    def _find(self, name: str) -> tuple[tuple[int, ...], Step]:
        wanted = str(name).replace("-", "_")
        steps = [(position, path.replace("-", "_"), step) for position, path, step in self._walk()]
        found = [entry for entry in steps if entry[1] == wanted]
        found = found or [entry for entry in steps if entry[1].endswith(f"/{wanted}")]
        if not found:
            raise PipelineError(f"the pipeline has no step {name!r}; {suggest(wanted, self.names)}")
        if len(found) > 1:
            paths = ", ".join(path for _, path, _ in found)
            raise PipelineError(f"{len(found)} steps are called {name!r}: {paths}")
        position, _, step = found[0]
        return position, step

    def _splice(self, position: Sequence[int], steps: Sequence[Step]) -> "Pipeline":
        index, *rest = position
        nested = self._steps[index]
        if rest and isinstance(nested, Pipeline):
            steps = [nested._splice(rest, steps)]
        return Pipeline([*self._steps[:index], *steps, *self._steps[index + 1 :]], self._name)


def _check_step(step: object) -> None:
    if not (isinstance(step, Pass | Pipeline) or callable(step)):
        raise PipelineError(f"a step is a pass, a function or a Pipeline, not {step!r}")
    if str(getattr(step, "__module__", "")).startswith("linfuse.passes.") and callable(step):
        raise PipelineError(f"call the pass's function to get a step: {_name_of(step)}()")


def _name_of(step: Step) -> str:
    if isinstance(step, Pass):
        return step.name.replace("-", "_")
    if isinstance(step, Pipeline):
        return step.name
    if isinstance(step, functools.partial):
        return _name_of(step.func)
    return getattr(step, "__name__", type(step).__name__)


def _textual(leaves: Sequence[_Leaf]) -> str:
    texts = (str(step) if isinstance(step, Pass) else f"<python {path}>" for path, step in leaves)
    return f"builtin.module({','.join(texts)})"


def _batches(leaves: Sequence[_Leaf], singly: bool) -> Iterator[list[_Leaf]]:
    """Group consecutive passes, so that they share a pass manager."""
    for are_passes, run in itertools.groupby(leaves, lambda leaf: isinstance(leaf.step, Pass)):
        if are_passes and not singly:
            yield list(run)
        else:
            yield from ([leaf] for leaf in run)


def _run_batch(batch: Sequence[_Leaf], module: ir.Module, verify: bool) -> None:
    path, step = batch[0]
    if not isinstance(step, Pass):
        step(module)
        if verify:
            _verify(module, f"step {path} left the module invalid")
        return
    try:
        manager = PassManager.parse(_textual(batch), module.context)
    except ValueError as error:
        raise PipelineError(f"MLIR does not accept {_textual(batch)}: {error}") from None
    manager.enable_verifier(verify)
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        culprit = path if len(batch) == 1 else f"a pass from {path} to {batch[-1].path}"
        raise _failure(f"{culprit} failed", error) from None


def _verify(module: ir.Module, complaint: str) -> None:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise _failure(complaint, error) from None


def _failure(complaint: str, error: ir.MLIRError) -> PipelineError:
    details = (
        f"\n  {ops.place_of(problem.location)}: {problem.message}"
        for problem in error.error_diagnostics
    )
    return PipelineError(f"{complaint}:{''.join(details)}")


def _dump(
    module: ir.Module, directory: str | os.PathLike[str] | None, number: int, path: str
) -> None:
    if directory is None:
        return
    text = module.operation.get_asm(large_elements_limit=1024, large_resource_limit=1024)
    name = re.sub(r"[^\w-]", ".", path)
    try:
        Path(directory).mkdir(parents=True, exist_ok=True)
        Path(directory, f"{number:03}-{name}.mlir").write_text(text, encoding="utf-8")
    except OSError as error:
        raise PipelineError(f"cannot dump the IR: {error}") from None
