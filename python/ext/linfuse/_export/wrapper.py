"""The sources that an export generates: they describe the program to runtime/library."""

from collections.abc import Iterable, Sequence

from linfuse import _tuning as tuning
from linfuse._export.header import run_parameters, run_prototype
from linfuse._export.manifest import SECTION, Manifest
from linfuse._export.processors import required_features
from linfuse._export.weights import Weights
from linfuse._runtime.constants import Origin
from linfuse._runtime.image import INITIALIZER, MAIN
from linfuse._runtime.signature import Slot
from linfuse._target.target import Target

WEIGHTS_SECTION = ".linfuse.weights"

_KINDS = {"scalar": "Slot::kScalar", "tensor": "Slot::kTensor", "memref": "Slot::kMemRef"}
_WRAPPER = """\
#include "{header}"
#include "library/Program.h"

namespace library = linfuse::library;
using library::kDynamic, library::Slot;

extern "C" void {main}(int64_t *), {initializer}(int64_t *);
extern "C" const char linfuse_weights[];

const library::Program library::kProgram = {program};

int {p}_create({p}_t **instance, int threads) {{
  return library::create(reinterpret_cast<void **>(instance), threads);
}}
{prototype} {{
  return library::run(instance, {addresses});
}}
void {p}_destroy({p}_t *instance) {{ library::destroy(instance); }}
const char *{p}_error(void) {{ return library::getError(); }}
extern "C" const char *{p}_linfuse_call(void *instance, const library::Client *client) {{
  return library::runForClient(instance, client);
}}
"""


def data_assembly(weights_file: str, manifest_file: str) -> str:
    return f"""\
.section {SECTION}, "a"
.incbin "{manifest_file}"
.section {WEIGHTS_SECTION}, "a"
.balign {tuning.LINE_BYTES}
.globl linfuse_weights
linfuse_weights:
.incbin "{weights_file}"
.zero {tuning.LINE_BYTES}
"""


def wrapper_source(
    header_file: str, manifest: Manifest, source_name: str, target: Target, weights: Weights
) -> str:
    signature, initializer = manifest.signature, weights.initializer
    donated = {slot.donated_to for slot in signature.parameters}
    arguments = zip(signature.numbers, signature.parameters, strict=True)

    def constants(origins: Sequence[Origin]) -> str:
        return _list(_list([int(o.kind == "computed"), weights.offsets[o]]) for o in origins)

    program = [
        *(_string(source_name), _string(target.cpu)),
        _list(_list([_string(name), *place]) for name, *place in required_features(target)),
        manifest.threads or 0,
        _list(_slot(f"arg{n}", slot) for n, slot in arguments),
        _list(_slot(f"result{n}", slot, n in donated) for n, slot in enumerate(signature.results)),
        *(MAIN, constants(initializer.outputs)),
        *(INITIALIZER if initializer.computed else "nullptr", constants(initializer.inputs)),
        _list(weights.offsets[Origin("computed", n)] for n in range(len(initializer.computed))),
        weights.computed_bytes,
        *("linfuse_weights", weights.kept_bytes, weights.file_bytes),
        int(signature.has_side_effects),
    ]
    parameters = run_parameters(signature)
    return _WRAPPER.format(
        header=header_file,
        main=MAIN,
        initializer=INITIALIZER,
        program=_list(program),
        p=manifest.prefix,
        prototype=run_prototype(manifest.prefix, parameters),
        addresses=_list(f"&{parameter.name}" for parameter in parameters),
    )


def _slot(name: str, slot: Slot, is_donated: bool = False) -> str:
    parts = 2 if slot.dtype.kind == "c" else 1
    shape = (
        _list("kDynamic" if n is None else n for n in of or ()) for of in (slot.shape, slot.strides)
    )
    is_written = slot.is_written or slot.donated_to is not None
    fields = _string(name), _KINDS[slot.kind], slot.dtype.itemsize // parts, parts
    return _list([*fields, *shape, int(is_written), int(is_donated)])


def _list(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
