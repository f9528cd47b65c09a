"""The pickle of an executable: its program and options, to be compiled where it is loaded.

Pickles name `linfuse._pickling.restore`, so that function has to stay here and read every format.
A pickle is `restore(format, state)`, and the state is a dict:

| Key       | Since | Value                                                                        |
|-----------|-------|------------------------------------------------------------------------------|
| source    | 1     | MLIR text or bytecode, as bytes.                                             |
| entry     | 1     | A name, or None.                                                             |
| threads   | 1     | A count, or None.                                                            |
| libraries | 1     | A list of absolute paths, as str.                                            |
| constants | 2     | A NumPy array for each bound argument, by its number. A scalar has rank 0.   |
| example   | 2     | None, or for each argument a shape, an int or None.                          |
| donate    | 2     | The number of a result for each donated argument, by its number.             |
| target    | 2     | LLVM's name of a CPU, or None.                                               |
| pipeline  | 2     | None, or a list of steps: textual pipelines, and functions that have no text.|

Format 3 adds `flush_subnormals`, a bool. An executable from `linfuse.load` has no program, so
its state is `library`, an absolute path as str, with that one's `digest`, and `threads`.
"""

import copyreg
import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from linfuse._driver.compile import compile_for
from linfuse._driver.handle import SourceHandle
from linfuse._driver.options import Options
from linfuse._errors import ArgumentError, Error, SourceError
from linfuse._export.load import Library, load
from linfuse._export.manifest import Manifest
from linfuse._runtime.executable import Executable
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline, Step

_FORMAT = 3
_MOST_REMEMBERED = 16

_restored: OrderedDict[object, Executable] = OrderedDict()
_restoring = threading.RLock()


def register() -> None:
    copyreg.pickle(Executable, _reduce)
    os.register_at_fork(after_in_child=_unlock)


def _unlock() -> None:
    """The thread that held the lock does not exist in a child."""
    global _restoring
    _restoring = threading.RLock()


def _reduce(executable: Executable) -> tuple[Any, ...]:
    if isinstance(library := executable._program.image, Library):
        known = {"library": str(library.path), "digest": library.manifest.digest}
        return restore, (_FORMAT, known | {"threads": library.asked_threads})
    assert executable._recipe, "only explain makes an executable without one, and keeps it"
    source, options = executable._recipe()
    state = {
        "source": source,
        "entry": options.entry,
        "threads": options.threads,
        "libraries": list(map(str, options.libraries)),
        "constants": dict(options.constants),
        "example": options.example,
        "donate": dict(options.donate),
        "target": options.target.cpu if isinstance(options.target, Target) else options.target,
        "pipeline": None if options.pipeline is None else list(_portable(options.pipeline)),
        "flush_subnormals": options.flush_subnormals,
    }
    return restore, (_FORMAT, state)


def _portable(step: Step) -> Iterator[object]:
    """Text names a default stage without what is in it, so it outlasts a release."""
    if "<python " not in (text := str(Pipeline([step]))):
        yield text
    elif isinstance(step, Pipeline):
        for inner in step:
            yield from _portable(inner)
    else:
        try:
            pickle.dumps(step)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise Error(
                f"cannot pickle a step of the executable's custom pipeline: {error}; make it a "
                "function at the top of a module"
            ) from None
        yield step


def restore(version: int, state: dict[str, Any]) -> Executable:
    """Compile a pickled executable, once for a process however often it arrives."""
    if version > _FORMAT:
        raise SourceError(f"the pickle has format {version}, from a newer linfuse; upgrade it")
    if "library" in state:
        return _remembered(tuple(state.items()), lambda: _load_again(**state))
    arguments = dict(state)
    source = SourceHandle(arguments.pop("source"))
    if (steps := arguments.get("pipeline")) is not None:
        parts = (Pipeline.parse(step) if isinstance(step, str) else [step] for step in steps)
        arguments["pipeline"] = Pipeline(step for part in parts for step in part)
    options = Options.checked(**arguments)
    target = _target_here(options)
    key = (
        *(source.digest, options.entry, options.threads, options.target, options.pipeline, target),
        *(options.example, *options.donate.items()),
        *map(_version_of, options.libraries),
        *((n, array.shape, _digest_of(array)) for n, array in options.constants.items()),
    )
    return _remembered(key, lambda: compile_for(target, source, options))


def _load_again(library: str, digest: str, threads: int | None) -> Executable:
    if Manifest.of_library(Path(library)).digest != digest:
        raise SourceError(f"{library} has changed since its executable was pickled")
    return load(library, threads)


def _remembered(key: object, make: Callable[[], Executable]) -> Executable:
    with _restoring:
        if key not in _restored:
            _restored[key] = make()
        _restored.move_to_end(key)
        if len(_restored) > _MOST_REMEMBERED:
            _restored.popitem(last=False)
        return _restored[key]


def _target_here(options: Options) -> Target:
    """A host that cannot run the target, or has never heard of it, compiles for itself."""
    with suppress(ArgumentError):
        return options.runnable_machine()
    return replace(options, target=None).machine()


def _version_of(library: Path) -> object:
    with suppress(OSError):
        status = library.stat()
        return library, status.st_ino, status.st_ctime_ns
    return library


def _digest_of(array: np.ndarray) -> bytes:
    return xxhash.xxh3_128_digest(array.ravel().view(np.uint8).data)
