"""The `options` of `torch.compile`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch

from linfuse import _native
from linfuse._driver import options as driver
from linfuse._errors import ArgumentError


@dataclass(frozen=True)
class Options:
    threads: int
    freeze: bool = False
    fallback: bool = True
    explain: Callable[[Any], object] | None = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "Options":
        names = [field.name for field in fields(cls)]
        for name, value in given.items():
            if name not in names:
                raise ArgumentError(
                    f"the backend has no option {name!r}; it has {', '.join(map(repr, names))}"
                )
            if name in ("freeze", "fallback") and not isinstance(value, bool):
                raise ArgumentError(f"the option {name!r} has to be True or False, not {value!r}")
            if name == "explain" and not (value is None or callable(value)):
                raise ArgumentError(
                    f"the option 'explain' has to be a function, such as print, not {value!r}"
                )
        threads = driver.Options.checked(threads=given.get("threads")).threads
        # Dynamo traces again when PyTorch's number changes.
        return cls(
            **{**given, "threads": threads or min(torch.get_num_threads(), _native.MAX_THREADS)}
        )
