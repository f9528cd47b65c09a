"""What an exported library says of itself, as JSON in a section of its own.

Libraries outlast releases, so `linfuse.load` has to read every format. The format also stands for
runtime/library/Client.h, the layout of a frame, and PREFIX_create, _destroy and _error.

| Key          | Since | Value                                                                   |
|--------------|-------|-------------------------------------------------------------------------|
| format       | 1     | Its number.                                                             |
| prefix       | 1     | How the names of its functions start.                                   |
| architecture | 1     | As `platform.machine()` names it.                                       |
| threads      | 1     | What 0 means to `create`, or null for the usable cores.                 |
| signature    | 1     | The fields of a `Signature` and its `Slot`s, with each dtype as a name. |
| digest       | 1     | Of its code and weights.                                                |
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from linfuse import _native
from linfuse._errors import SourceError
from linfuse._runtime.signature import Signature, Slot, dtype_named

FORMAT = 1
SECTION = ".linfuse"


@dataclass(frozen=True)
class Manifest:
    prefix: str
    architecture: str
    threads: int | None
    signature: Signature
    digest: str

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, default=lambda of: np.dtype(of).name)

    @classmethod
    def of_library(cls, path: Path) -> "Manifest":
        """None of the library's code runs."""
        if not os.path.isfile(path):
            raise SourceError(f"cannot load {path}: there is no such file")
        try:
            if (text := _native.read_section(os.fsencode(path), SECTION)) is None:
                raise SourceError(f"cannot load {path}: linfuse did not export it")
            fields = json.loads(text)
            if (version := fields.pop("format")) > FORMAT:
                raise SourceError(f"{path} has format {version}, from a newer linfuse; upgrade it")
            return cls(**fields | {"signature": _signature(fields["signature"])})
        except (RuntimeError, ValueError, KeyError, TypeError) as error:
            raise SourceError(
                f"cannot load {path}: it is no library, or is damaged: {error}"
            ) from None


def _signature(fields: dict[str, Any]) -> Signature:
    slots = {key: tuple(map(_slot, fields[key])) for key in ("parameters", "results")}
    return Signature(**_with_tuples(fields | slots))


def _slot(fields: dict[str, Any]) -> Slot:
    return Slot(**_with_tuples(fields | {"dtype": dtype_named(fields["dtype"])}))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
