"""The pickle of an executable: its program and options, to be compiled where it is loaded.

Pickles name `linfuse._pickling.restore`, so that function has to stay here and read every format.

Format 1 is `restore(1, {"source": bytes, "entry": str | None, "threads": int | None,
"libraries": [str]})`, where the source is MLIR text or bytecode.
"""

import copyreg
import threading
from collections import OrderedDict
from typing import Any

from linfuse._driver.compile import compile
from linfuse._driver.source import Content
from linfuse._errors import Error, SourceError
from linfuse._runtime.executable import Executable

_FORMAT = 1
_MOST_REMEMBERED = 16

_restored: OrderedDict[str, Executable] = OrderedDict()
_restoring = threading.Lock()


def register() -> None:
    copyreg.pickle(Executable, _reduce)


def _reduce(executable: Executable) -> tuple[Any, ...]:
    if executable._recipe is None:
        raise Error(
            "an executable with a custom pipeline cannot be pickled; apply your own steps to "
            "the module first, and compile the result"
        )
    return restore, (_FORMAT, executable._recipe())


def restore(version: int, state: dict[str, Any]) -> Executable:
    """Compile a pickled executable, once for a process however often it arrives."""
    if version != _FORMAT:
        raise SourceError(f"the pickle has format {version}, from a newer linfuse; upgrade it")
    options = {name: state[name] for name in ("entry", "threads", "libraries")}
    key = Content(state["source"]).digest + repr(options)
    with _restoring:
        if key not in _restored:
            _restored[key] = compile(state["source"], **options)
        _restored.move_to_end(key)
        if len(_restored) > _MOST_REMEMBERED:
            _restored.popitem(last=False)
        return _restored[key]
