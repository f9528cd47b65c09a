"""What the options say about the arguments of one program, checked against its signature."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias

from mlir import ir

from linfuse._driver.options import Options, is_int
from linfuse._errors import ArgumentError
from linfuse._ir import marks
from linfuse._runtime.arguments import convert
from linfuse._runtime.constants import Bound
from linfuse._runtime.samples import sample_arguments
from linfuse._runtime.signature import Signature, Slot

# The typical shape of an array, or the typical value of an integer.
Hint: TypeAlias = tuple[int, ...] | int

_MOST_ELEMENTS = 1 << 48


@dataclass(frozen=True)
class Specialization:
    """`constants`, `example` and `donate`, each by the number of the source's argument."""

    bound: Mapping[int, Bound]
    hints: Mapping[int, Hint]
    donated: Mapping[int, int]

    @classmethod
    def of(cls, signature: Signature, options: Options) -> "Specialization":
        bound = {n: _bound(signature, n, value) for n, value in options.constants.items()}
        for number, result in options.donate.items():
            _check_donation(signature, number, result)
        return cls(bound, _hints(signature, options), options.donate)

    @property
    def key(self) -> object:
        """All of it that the code depends on."""
        return {n: value.key for n, value in self.bound.items()}, self.hints, self.donated

    def mark(self, entry: ir.OpView) -> None:
        """Put the hints and the donations on the arguments, before any of those is bound."""
        attributes = marks.of_arguments(entry)
        for name, values in ((marks.EXAMPLE, self.hints), (marks.DONATED, self.donated)):
            for number, value in values.items():
                attributes[number][name] = marks.encode(value)
        marks.set_on_arguments(entry, attributes)

    def samples(self, signature: Signature) -> list[Any]:
        """Random arguments for the executable, of the sizes of the hints."""
        hints = [self.hints.get(number) for number in signature.numbers]
        slots = (
            replace(slot, shape=hint) if isinstance(hint, tuple) else slot
            for slot, hint in zip(signature.parameters, hints, strict=True)
        )
        samples = sample_arguments(replace(signature, parameters=tuple(slots)))
        return [h if isinstance(h, int) else s for h, s in zip(hints, samples, strict=True)]

    def applied_to(self, signature: Signature) -> Signature:
        """The signature of the executable."""
        parameters = (
            replace(slot, donated_to=self.donated[number]) if number in self.donated else slot
            for number, slot in enumerate(signature.parameters)
            if number not in self.bound
        )
        return replace(signature, parameters=tuple(parameters), bound=tuple(self.bound))


def _parameter(signature: Signature, number: int, option: str) -> Slot:
    if number >= len(signature.parameters):
        raise ArgumentError(
            f"{option} has the key {number}, but {signature} has no argument {number}; "
            "they are counted from 0"
        )
    return signature.parameters[number]


def _bound(signature: Signature, number: int, value: Any) -> Bound:
    """The value is checked as a call would check it."""
    slot, label = _parameter(signature, number, "constants"), signature.label(number)
    if slot.is_written:
        raise ArgumentError(f"{label} cannot be a constant, since the program may write to it")
    return Bound(slot, convert(value, slot, f"the constant for {label}"))


def _check_donation(signature: Signature, number: int, result: int) -> None:
    given = _parameter(signature, number, "donate")
    complaint = f"cannot donate {signature.label(number)} to result {result}"
    if result >= len(signature.results):
        raise ArgumentError(f"{complaint}: {signature} has none such; they are counted from 0")
    wanted = signature.results[result]
    if given.kind != "tensor" or wanted.kind != "tensor":
        raise ArgumentError(
            f"{complaint}: they are {given.type} and {wanted.type}, but both have to be tensors"
        )
    elements = {re.sub(r"^tensor<([\d?]+x)*", "", slot.type) for slot in (given, wanted)}
    if len(elements) > 1 or not _can_agree(given.shape, wanted.shape):
        raise ArgumentError(f"{complaint}: {given.type} cannot hold {wanted.type}")


def _can_agree(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    sizes = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in sizes)


def _hints(signature: Signature, options: Options) -> dict[int, Hint]:
    if options.example is None:
        return {}
    if len(options.example) != len(signature.parameters):
        raise ArgumentError(
            f"example has {len(options.example)} entries, but needs one for each of the "
            f"{len(signature.parameters)} arguments of {signature}, bound ones too; None gives "
            "no hint"
        )
    hints: dict[int, Hint] = {}
    for number, (value, slot) in enumerate(zip(options.example, signature.parameters, strict=True)):
        if value is None or number in options.constants:
            continue
        label = f"the example for {signature.label(number)}"
        if slot.kind == "scalar":
            scalar = convert(value, slot, label)
            if slot.dtype.kind in "iu":
                hints[number] = int(scalar.astype("int64"))
        elif (shape := _shape(value, slot, label)) != slot.shape:
            hints[number] = shape
    return hints


def _shape(value: Any, slot: Slot, label: str) -> tuple[int, ...]:
    """Only the shape is looked at, so an array on another device will do."""
    sizes = value if isinstance(value, tuple | list) else getattr(value, "shape", None)
    if sizes is None:
        sizes = convert(value, slot, label).shape
    if not (isinstance(sizes, Sequence) and all(is_int(size) and size >= 0 for size in sizes)):
        raise ArgumentError(f"{label} has to be an array, or a shape of ints from 0: {sizes!r:.80}")
    shape = tuple(map(int, sizes))
    if not _can_agree(shape, slot.shape):
        raise ArgumentError(f"{label} has shape {shape}, which does not fit {slot.type}")
    if prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise ArgumentError(f"{label} has shape {shape}, which no memory can hold")
    return shape
