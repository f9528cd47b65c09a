"""Reads the weights that end an exported model, several times as fast as MLIR's parser does.

Only the form that MLIR prints is known here. Anything else is left to the parser, which also says
what is wrong with it.
"""

import re
from dataclasses import dataclass

from mlir import ir

from linfuse import _native

_HEAD = re.compile(rb"\n\{-#\s*dialect_resources:\s*\{\s*builtin:\s*\{")
_KEY = re.compile(rb'\s*([A-Za-z_][\w$.]*): "0x')
_TAIL = re.compile(rb"\s*\}\s*\}\s*#-\}\s*")


@dataclass(frozen=True)
class Weights:
    start: int  # Where the code ends.
    digits: dict[str, memoryview]  # By the name of each resource.

    @classmethod
    def ending(cls, text: bytes) -> "Weights | None":
        if b"#-}" not in text[-64:] or not (head := _HEAD.search(text)):
            return None
        digits, position = {}, head.end()
        while (key := _KEY.match(text, position)) and (end := text.find(b'"', key.end())) > 0:
            digits[key[1].decode()] = memoryview(text)[key.end() : end]
            if _TAIL.fullmatch(text, end + 1):
                return cls(head.start() + 1, digits)
            if not text.startswith(b",", end + 1):
                break
            position = end + 2
        return None

    def give_to(self, module: ir.Module) -> bool:
        """Fill the resources of a module that was parsed without. Return whether all were sound."""
        return all(_native.fill_resource(module.context, *entry) for entry in self.digits.items())
