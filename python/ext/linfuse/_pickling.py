"""The pickle of an executable: its program and options, to be compiled where it is loaded.

Pickles name `linfuse._pickling.restore`, so that function has to stay here and read every format.

Format 1 is `restore(1, {"source": bytes, "entry": str | None, "threads": int | None,
"libraries": [str]})`, where the source is MLIR text or bytecode.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import linfuse
from linfuse._compiler.source import Content
from linfuse._errors import Error, SourceError
from linfuse._runtime.executable import Executable

_FORMAT = 1
# A larger file is read again when it is pickled, so that a model's text does not stay in memory.
_MOST_HELD_BYTES = 16 << 20
_MOST_REMEMBERED = 16

_restored: OrderedDict[str, Executable] = OrderedDict()
_restoring = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    source: bytes | Path
    digest: str
    options: dict[str, Any] | None  # None if it took a pipeline of the user's.

    @classmethod
    def of(
        cls,
        content: Content,
        entry: str | None,
        threads: int | None,
        libraries: list[Path],
        is_default: bool,
    ) -> "Recipe":
        if not is_default:
            return cls(b"", "", None)
        count = threads and int(threads)
        options = {"entry": entry, "threads": count, "libraries": list(map(str, libraries))}
        if content.path and content.path.is_file() and len(content.data) > _MOST_HELD_BYTES:
            return cls(content.path.absolute(), content.digest, options)
        return cls(content.data, "", options)

    def reduce(self) -> tuple[Any, ...]:
        if self.options is None:
            raise Error(
                "an executable with a custom pipeline cannot be pickled; apply your own steps to "
                "the module first, and compile the result"
            )
        content = Content.of(self.source)
        if self.digest and content.digest != self.digest:
            raise SourceError(f"cannot pickle the executable: {content.path} has changed")
        return restore, (_FORMAT, {"source": content.data, **self.options})


def restore(version: int, state: dict[str, Any]) -> Executable:
    """Compile a pickled executable, once for a process however often it arrives."""
    if version != _FORMAT:
        raise SourceError(f"the pickle has format {version}, from a newer linfuse; upgrade it")
    options = {name: state[name] for name in ("entry", "threads", "libraries")}
    key = Content(state["source"]).digest + repr(options)
    with _restoring:
        if key not in _restored:
            _restored[key] = linfuse.compile(state["source"], **options)
        _restored.move_to_end(key)
        if len(_restored) > _MOST_REMEMBERED:
            _restored.popitem(last=False)
        return _restored[key]
