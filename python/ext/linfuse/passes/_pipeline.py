"""A sequence of passes and Python functions."""

import functools
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from mlir import ir
from mlir._mlir_libs import get_dialect_registry

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir.stand_ins import stand_in
from linfuse._runtime.process import compiling
from linfuse.passes import _run, _text
from linfuse.passes._dumps import Dumps
from linfuse.passes._options import suggest
from linfuse.passes._pass import Pass, in_python
from linfuse.passes._run import Leaf

# Importing the native module registered the passes. This is for the contexts made from now on.
_native.register_extensions(get_dialect_registry())
stand_in("linalg")

_logger = logging.getLogger("linfuse")

Step: TypeAlias = "Pass | Pipeline | Callable[[ir.Module], object]"

# The stages of the default pipeline and the functions in them, by their names in text.
_named: dict[str, Step] = {}


class Timing(NamedTuple):
    """How long a step took. `step` is its path, such as "bufferize/cse"."""

    step: str
    seconds: float


class Pipeline:
    """An immutable sequence of steps that change a module in place.

    A step is a pass, a rule, a function that takes the module, or another `Pipeline`. It goes by
    the name of its function, or by the pipeline's `name`. A step of a nested pipeline is
    "outer/inner", or just "inner" where that is unambiguous.

    `str(pipeline)` is what `parse` and `linfuse opt` accept, and without Python steps `mlir-opt`
    too. Two pipelines are equal if they run the same steps, however those are grouped.
    """

    def __init__(self, steps: Iterable[Step] = (), name: str = "pipeline") -> None:
        if isinstance(steps, str) or not isinstance(steps, Iterable):
            raise PipelineError(f"a Pipeline takes a list of steps, not {steps!r}")
        if not isinstance(name, str):
            raise PipelineError(f"the name of a Pipeline is a str, not {name!r}")
        self._steps = tuple(map(_as_step, steps))
        self._name = name

    @staticmethod
    def parse(text: str) -> "Pipeline":
        """Read a textual pipeline, such as "builtin.module(my-pass{times=3},func.func(cse))"."""
        return Pipeline(_text.parse(text, _named))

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
        return isinstance(other, Pipeline) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key()[0])

    def __repr__(self) -> str:
        return f"Pipeline([{', '.join(self.names)}], name={self._name!r})"

    def __str__(self) -> str:
        return f"builtin.module({','.join(self._texts())})"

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
        verify: bool | Literal["stages"] = True,
        statistics: bool = False,
    ) -> list[Timing]:
        """Run the steps on `module`, in place.

        Args:
            module: What to change. Handles to its ops do not survive a pass.
            dump_dir: Where to write the IR as it is at first and after each step, also after one
                that fails. `linfuse opt --run-reproducer` runs the rest on any of these files.
            timed: Whether to time each step.
            verify: Whether to verify the IR at first and after each step. A pass may abort the
                process on invalid IR, so turn this off only for steps that you trust. "stages"
                verifies only after each of the pipeline's own steps, and not inside them.
            statistics: Whether MLIR prints the statistics of each pass to standard error.

        Returns:
            With `timed`, a `Timing` for each pass and function. Otherwise nothing.

        Raises:
            PipelineError: A step failed, or the IR is invalid.
        """
        if not isinstance(module, ir.Module):
            raise PipelineError(f"run needs an mlir.ir.Module, not a {type(module).__name__}")
        dumps = None if dump_dir is None else Dumps(dump_dir)
        leaves, timings = list(self._leaves()), []
        # A pipeline that names nested modules itself is taken at its word.
        descends = not any("builtin.module" in _anchor_of(leaf.step) for leaf in leaves)
        lasts = {leaf.position[0]: leaf for leaf in leaves}
        by_step = bool(verify) and verify != "stages"
        with compiling(), module.context, ir.Location.unknown():
            if dumps:
                dumps.write(module, "input", str(self))
            if by_step:
                _run.verify(module, "the module is invalid")
            for leaf in leaves:
                _logger.debug("%s", leaf.path)
                stage = self._steps[leaf.position[0]]
                is_quiet = not by_step or _stage_name(stage) in _named
                try:
                    start = time.perf_counter()
                    _run.run(leaf, module, _run.Manner(descends, is_quiet, statistics))
                    timings.append(Timing(leaf.path, time.perf_counter() - start))
                    if by_step:
                        _run.verify(module, f"step {leaf.path} left the module invalid")
                    elif verify and leaf is lasts[leaf.position[0]]:
                        _run.verify(module, f"stage {_name_of(stage)} left the module invalid")
                except Exception:
                    if dumps:
                        dumps.write(module, f"{leaf.path}-failed", None)
                    raise
                if dumps:
                    dumps.write(module, leaf.path, str(self._after(leaf.position)))
        return timings if timed else []

    def _walk(self) -> Iterator[tuple[tuple[int, ...], str, Step]]:
        """Yield the position, the path and the step itself, for the steps at every depth."""
        for index, step in enumerate(self._steps):
            name = _name_of(step)
            yield (index,), name, step
            if isinstance(step, Pipeline):
                for position, path, inner in step._walk():
                    yield (index, *position), f"{name}/{path}", inner

    def _leaves(self) -> Iterator[Leaf]:
        for position, path, step in self._walk():
            if not isinstance(step, Pipeline):
                yield Leaf(position, path, step)

    def _after(self, position: Sequence[int]) -> "Pipeline":
        index, *rest = position
        step = self._steps[index]
        remainder = [step._after(rest)] if isinstance(step, Pipeline) else []
        return Pipeline([*remainder, *self._steps[index + 1 :]])

    def _texts(self) -> Iterator[str]:
        for step in self._steps:
            if not isinstance(step, Pipeline):
                yield _text_of(step) or f"<python {_name_of(step)}>"
            elif step == _named.get(name := _stage_name(step)):
                yield name
            else:
                yield from step._texts()

    def _key(self) -> tuple[str, list[Step]]:
        steps = [leaf.step for leaf in self._leaves()]
        texts = list(map(_text_of, steps))
        unnamed: list[Step] = [step for step, text in zip(steps, texts, strict=True) if not text]
        return ",".join(texts), unnamed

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


def name_stages(pipeline: Pipeline) -> None:
    """Let text name each stage of `pipeline`, and each function in them."""
    _named.update((_stage_name(stage), stage) for stage in pipeline)
    steps = (leaf.step for leaf in pipeline._leaves())
    _named.update((_step_name(step), step) for step in steps if not isinstance(step, Pass))


def runs_python(text: str) -> bool:
    """Whether a textual pipeline has a step that `mlir-opt` cannot run."""
    names = (name for name, _, _ in _text.Reader(text).entries())
    return any(name.startswith((_text.STAGE, _text.STEP)) or in_python(name) for name in names)


def _as_step(step: Step) -> Step:
    if not (isinstance(step, Pass | Pipeline) or callable(step)):
        advice = "; Pipeline.parse reads text" if isinstance(step, str) else ""
        raise PipelineError(
            f"a step is a pass, a rule, a function or a Pipeline, not {step!r}{advice}"
        )
    registered, name = getattr(step, "__dict__", {}).get("registered", (None, ""))
    if registered is step:
        return Pass(name)
    if str(getattr(step, "__module__", "")).startswith("linfuse.passes.") and callable(step):
        raise PipelineError(f"call the pass's function to get a step: {_name_of(step)}()")
    return step


def _name_of(step: Step) -> str:
    if isinstance(step, Pass):
        return step.name.replace("-", "_")
    if isinstance(step, Pipeline):
        return step.name
    if isinstance(step, functools.partial):
        return _name_of(step.func)
    return getattr(step, "__name__", type(step).__name__)


def _stage_name(stage: Step) -> str:
    return _text.STAGE + _name_of(stage).replace("_", "-")


def _step_name(function: Step) -> str:
    return _text.STEP + _name_of(function).strip("_").replace("_", "-")


def _text_of(step: Step) -> str:
    """Empty for a function that text cannot name."""
    if isinstance(step, Pass):
        return str(step)
    name = _step_name(step)
    return name if _contents(step) == _contents(_named.get(name)) else ""


def _contents(function: object) -> object:
    if isinstance(function, functools.partial):
        return function.func, function.args, function.keywords
    return function


def _anchor_of(step: Step) -> str:
    return (step.anchor or "") if isinstance(step, Pass) else ""
