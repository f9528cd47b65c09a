"""All that a call gives: its results, and the memrefs that it writes."""

import copy
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from linfuse._runtime.arguments import convert
from linfuse._runtime.compare import Outputs
from linfuse._runtime.executable import Executable
from linfuse._runtime.signature import Signature


def output_names(signature: Signature) -> list[str]:
    """The results, and then the memref arguments that the program writes."""
    written = (f"arg{n}" for n, slot in enumerate(signature.parameters) if slot.is_written)
    return [*(f"result{n}" for n in range(len(signature.results))), *written]


def call_on_copies(executable: Executable, arguments: Sequence[Any]) -> tuple[Outputs, float]:
    """The outputs and the seconds of one call. `arguments` stay as they are."""
    signature = executable.signature
    written = [n for n, slot in enumerate(signature.parameters) if slot.is_written]
    donated = [n for n, slot in enumerate(signature.parameters) if slot.donated_to is not None]
    own = list(arguments)
    for position in written + donated:
        own[position] = copy.copy(own[position])
    start = time.perf_counter()
    returned = executable(*own)
    seconds = time.perf_counter() - start
    results = returned if len(signature.results) > 1 else [returned][: len(signature.results)]
    arrays = [np.asarray(r, slot.dtype) for r, slot in zip(results, signature.results, strict=True)]
    arrays += [convert(own[n], signature.parameters[n], "") for n in written]
    return dict(zip(output_names(signature), arrays, strict=True)), seconds
