"""The C header of an export. runtime/library/Pointers.cpp reads the parameters in this order."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from linfuse._export.manifest import Manifest
from linfuse._runtime.signature import Signature, Slot

FIRST_WORDS = "/* Written by linfuse export"

_C_TYPES = {
    "bool": "bool",
    **dict.fromkeys(("float32", "complex64"), "float"),
    **dict.fromkeys(("float64", "complex128"), "double"),
    **{f"{sign}int{n}": f"{sign}int{n}_t" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
# What would end a comment, start another, or make a trigraph.
_SPECIAL = re.compile(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?|\\")

_HEADER = """\
{first_words}. Export again rather than edit it.
 *
 * Source:   {source}
 * Function: @{function}
 * CPU:      {cpu}
 */

#ifndef LINFUSE_EXPORT_{p}_H
#define LINFUSE_EXPORT_{p}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {p}_t {p}_t;

/* What the functions return. After any but the first, {p}_error has a message. */
enum {{
  {P}_SUCCESS = 0,
  {P}_BAD_ARGUMENT = 1,     /* Nothing has run. */
  {P}_FAULT = 2,            /* Such as a failed assertion, or an index out of bounds. */
  {P}_OUT_OF_MEMORY = 3,
  {P}_UNSUPPORTED_CPU = 4,
  {P}_RESULT_TOO_LARGE = 5  /* For its capacity. Only a dynamic result has one. */
}};

/* Checks the CPU, prepares the weights, and sets *instance, to NULL on failure.
 * A call uses at most `threads`, where 0 means {threads}. */
int {p}_create({p}_t **instance, int threads);

/* Runs the program. Several threads may do so at once, on one instance or on several.
 * Arrays are the caller's, contiguous and in row-major order.
 *
{documentation}
 */
{prototype};

/* No call may be running on it. NULL is ignored. */
void {p}_destroy({p}_t *instance);

/* This thread's last message, or "". It lasts until the thread's next failure. */
const char *{p}_error(void);

#ifdef __cplusplus
}}
#endif

#endif
"""
_ABOUT_CAPACITY = (
    "If a result has more elements than its capacity, the call runs to its end, sets every shape, "
    "and returns {P}_RESULT_TOO_LARGE. So NULL with a capacity of 0 asks for the shapes. Such a "
    "call updates what is marked as in/out, like any other."
)
_ABOUT_EFFECTS = (
    "The program has mutable globals or external functions. All instances share them, so calls "
    "take turns."
)


@dataclass(frozen=True)
class Parameter:
    type: str  # Up to the name.
    name: str
    meaning: str


def header_text(manifest: Manifest, source_name: str, cpu: str) -> str:
    signature, prefix = manifest.signature, manifest.prefix
    parameters = run_parameters(signature)
    width = max((len(parameter.name) for parameter in parameters), default=0)
    lines = [f"  {each.name:{width}}  {_comment(each.meaning)}" for each in parameters]
    notes = [_ABOUT_CAPACITY] * any(each.name.endswith("_capacity") for each in parameters)
    for note in notes + [_ABOUT_EFFECTS] * signature.has_side_effects:
        lines += ["", *textwrap.wrap(note.format(P=prefix.upper()), 92)]
    return _HEADER.format(
        first_words=FIRST_WORDS,
        source=_comment(source_name),
        function=_comment(signature.name),
        cpu=cpu,
        p=prefix,
        P=prefix.upper(),
        threads=manifest.threads or "one for each core that the process may use",
        documentation="\n".join(f" * {line}".rstrip() for line in lines) or " * It has none.",
        prototype=run_prototype(prefix, parameters),
    )


def run_prototype(prefix: str, parameters: list[Parameter]) -> str:
    start = f"int {prefix}_run("
    listed = [f"{prefix}_t *instance", *(each.type + each.name for each in parameters)]
    return start + (",\n" + " " * len(start)).join(listed) + ")"


def run_parameters(signature: Signature) -> list[Parameter]:
    """Those of the function `run`, after the instance."""
    parameters: list[Parameter] = []
    for number, slot in zip(signature.numbers, signature.parameters, strict=True):
        parameters += _of_argument(f"arg{number}", slot)
    donated = {slot.donated_to for slot in signature.parameters}
    for number, slot in enumerate(signature.results):
        parameters += () if number in donated else _of_result(f"result{number}", slot)
    return parameters


def _of_argument(name: str, slot: Slot) -> Iterator[Parameter]:
    element, what = _element_type(slot), _describe(slot)
    if slot.kind == "scalar" and slot.dtype.kind == "c":
        yield Parameter(f"{element} ", f"{name}_real", f"in: the real part of a {slot.type}")
        yield Parameter(f"{element} ", f"{name}_imag", "in: its imaginary part")
    elif slot.kind == "scalar":
        yield Parameter(f"{element} ", name, f"in: {what}")
    elif slot.donated_to is not None:
        yield Parameter(f"{element} *", name, f"in/out: {what}; result {slot.donated_to} after")
    elif slot.is_written:
        yield Parameter(f"{element} *", name, f"in/out: {what}")
    else:
        yield Parameter(f"const {element} *", name, f"in: {what}")
    for dim in (dim for dim, size in enumerate(slot.shape) if size is None):
        yield Parameter("int64_t ", f"{name}_dim{dim}", f"in: the size of its dimension {dim}")


def _of_result(name: str, slot: Slot) -> Iterator[Parameter]:
    yield Parameter(f"{_element_type(slot)} *", name, f"out: {_describe(slot)}")
    if None in slot.shape:
        yield Parameter("int64_t ", f"{name}_capacity", "in: how many elements it has room for")
        sizes = f"{len(slot.shape)} sizes" if len(slot.shape) > 1 else "size"
        yield Parameter("int64_t *", f"{name}_shape", f"out: its {sizes}, unless this is NULL")


def _element_type(slot: Slot) -> str:
    """A float that C lacks goes as its bits."""
    return _C_TYPES.get(slot.dtype.name, f"uint{8 * slot.dtype.itemsize}_t")


def _describe(slot: Slot) -> str:
    words = [slot.name, slot.type] if slot.name else [slot.type]
    if slot.dtype.kind == "c":
        words.append("each as its real and then its imaginary part")
    elif slot.dtype.name not in _C_TYPES:
        words.append("as bits")
    if slot.strides is not None:
        words.append("in row-major order whatever its layout")
    return ", ".join(words)


def _comment(text: str) -> str:
    """`text` as part of one line of a comment."""
    safe = _SPECIAL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in safe)
