"""Runs a module by upstream's plainest lowering, without linfuse, on a heap that sees misuse."""

import ctypes
import re
from pathlib import Path

import numpy as np
from mlir import ir, runtime
from mlir.dialects import bufferization
from mlir.execution_engine import ExecutionEngine
from mlir.passmanager import PassManager

# It copies before each write, so it rests on no analysis.
_BUFFERIZE = (
    "one-shot-bufferize{bufferize-function-boundaries copy-before-write "
    "function-boundary-type-conversion=identity-layout-map}"
)
_LOWER = (
    "convert-bufferization-to-memref,expand-realloc,convert-linalg-to-loops,"
    "convert-vector-to-scf,expand-strided-metadata,lower-affine,convert-scf-to-cf,{vectors}"
    "finalize-memref-to-llvm{{use-generic-functions}},convert-to-llvm,reconcile-unrealized-casts"
)
_RUNNER_UTILS = Path(ir.__file__).parent / "lib" / "libmlir_c_runner_utils.so"
_MARGIN = 64
_NEW, _FREED = 0xA5, 0xDD


def run_passes(module, pipeline):
    PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)


def bufferize(module):
    """Without its analysis, upstream needs help with two ops.

    It crashes on a call that has tensors. And it lets one insert of an `scf.forall` overwrite the
    source of the next.
    """
    found = []
    module.operation.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)
    for insert in (op for op in found if op.name == "tensor.parallel_insert_slice"):
        part = insert.operands[0]
        with ir.InsertionPoint(insert.parent), insert.location:
            insert.operands[0] = bufferization.alloc_tensor(part.type, [], copy=part)
    calls = [_hide(op) for op in found if op.name == "func.call"]
    run_passes(module, _BUFFERIZE)
    for hidden in calls:
        with ir.InsertionPoint(hidden), hidden.location:
            _replace(
                hidden, _like(hidden, "func.call", hidden.results.types, hidden.operands).results
            )


def _hide(call):
    def as_buffer(of):
        is_tensor = isinstance(of, ir.RankedTensorType)
        return ir.MemRefType.get(of.shape, of.element_type) if is_tensor else of

    with ir.InsertionPoint(call), call.location:
        operands = [
            v if as_buffer(v.type) == v.type else bufferization.to_buffer(as_buffer(v.type), v)
            for v in call.operands
        ]
        types = [as_buffer(of) for of in call.results.types]
        hidden = _like(call, "builtin.unrealized_conversion_cast", types, operands)
        results = [
            v if v.type == of else bufferization.to_tensor(of, v, restrict=True)
            for v, of in zip(hidden.results, call.results.types, strict=True)
        ]
        _replace(call, results)
    return hidden


def _like(op, name, types, operands):
    return ir.Operation.create(
        name, list(types), list(operands), {"callee": op.attributes["callee"]}
    )


def _replace(op, values):
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


class Heap:
    """Poisons new and freed memory, and never reuses any, so that a stale read changes a result."""

    def __init__(self):
        self.live, self.freed, self.faults = {}, [], []
        self.functions = {
            "alloc": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(self.allocate),
            "free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.free),
        }

    def allocate(self, size):
        block = np.full(size + 2 * _MARGIN, _NEW, np.uint8)
        self.live[address := block.ctypes.data + _MARGIN] = block
        return address

    def free(self, address):
        if (block := self.live.pop(address, None)) is None:
            self.faults.append("frees what is not allocated")
            return
        if (block[:_MARGIN] != _NEW).any() or (block[-_MARGIN:] != _NEW).any():
            self.faults.append("writes outside an allocation")
        block[:] = _FREED
        self.freed.append(block)

    def settle(self):
        """Forget all blocks, and return what went wrong with them."""
        faults = self.faults + ["leaks"] * bool(self.live)
        faults += ["writes after a free"] * any((b != _FREED).any() for b in self.freed)
        self.live, self.freed, self.faults = {}, [], []
        return sorted(set(faults))


class Machine:
    def __init__(self, module):
        text = str(module)
        if re.search(r"memref<[^<>]*xi1\b", text):
            module = ir.Module.parse(_with_bytes_for_flags(text), module.context)
        if "tensor<" in text:
            bufferize(module)
        vectors = "convert-vector-to-llvm," * ("vector<" in text)
        run_passes(module, _LOWER.format(vectors=vectors))
        if not vectors:  # On some of which LLVM then aborts.
            _spare_the_jit(module)
        self.engine = ExecutionEngine(module, opt_level=0, shared_libs=[str(_RUNNER_UTILS)])
        self.heap = Heap()
        for name, function in self.heap.functions.items():
            address = ctypes.cast(function, ctypes.c_void_p)
            self.engine.raw_register_runtime(f"_mlir_memref_to_llvm_{name}", address)

    def call(self, name, arguments, results=()):
        """Return the results and the arguments after the call, and the faults of the heap.

        `results` has the rank and the dtype of each. They are freed, as a caller would.
        """
        described = [runtime.get_ranked_memref_descriptor(array) for array in arguments]
        fields = [
            (f"result{n}", type(runtime.get_ranked_memref_descriptor(np.zeros([1] * rank, dtype))))
            for n, (rank, dtype) in enumerate(results)
        ]
        returned = type("Results", (ctypes.Structure,), {"_fields_": fields})()
        passed = [returned] * bool(results) + described
        self.engine.invoke(name, *(ctypes.pointer(ctypes.pointer(each)) for each in passed))
        descriptors = [getattr(returned, field) for field, _ in fields]
        values = [_contents(each, *of) for each, of in zip(descriptors, results, strict=True)]
        for each in descriptors:
            self.heap.free(each.allocated)
        return [*values, *arguments], self.heap.settle()


def _spare_the_jit(module):
    """Fold descriptors away, and keep the engine from optimizing, as it does at any level."""
    run_passes(module, "canonicalize{region-simplify=disabled}")
    for op in module.body.operations:
        if op.operation.name == "llvm.func":
            op.attributes["optimize_none"] = op.attributes["no_inline"] = ir.UnitAttr.get()


def _contents(descriptor, rank, dtype):
    shape = tuple(descriptor.shape) if rank else ()
    if 0 in shape:
        return np.empty(shape, dtype)
    # The plain lowering may return a view, whatever its type says.
    steps = [stride * np.dtype(dtype).itemsize for stride in descriptor.strides] if rank else []
    first = np.ctypeslib.as_array(descriptor.aligned, [1])
    return np.lib.stride_tricks.as_strided(first, shape, steps).copy()


def _with_bytes_for_flags(text):
    """Upstream's deallocation keeps flags in memrefs of `i1`, on which the wheels abort."""
    access = r"(%\S+\[.*\] : memref<[^<>]*xi1\b.*)"
    text = re.sub(
        rf"memref\.store (%\S+), {access}",
        lambda m: (
            f"%byte{m.start()} = arith.extui {m[1]} : i1 to i8\n"
            f"memref.store %byte{m.start()}, {m[2]}"
        ),
        text,
    )
    text = re.sub(
        rf"(%\S+) = memref\.load {access}",
        lambda m: (
            f"%of_{m[1][1:]} = memref.load {m[2]}\n{m[1]} = arith.trunci %of_{m[1][1:]} : i8 to i1"
        ),
        text,
    )
    return re.sub(r"(memref<[^<>]*x)i1\b", r"\1i8", text)
