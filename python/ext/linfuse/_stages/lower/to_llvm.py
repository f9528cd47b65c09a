"""The last steps to the LLVM dialect that upstream's passes do not take, or take wrongly."""

from itertools import pairwise
from math import prod

from mlir import ir

from linfuse import _native
from linfuse._errors import SourceError
from linfuse._ir import emit, marks, ops
from linfuse._stages.lower import abi, narrow, views
from linfuse._target.target import Target

# Their lowerings take no vector of several dimensions.
_ONLY_FLAT = (
    *("arith.addui_extended", "arith.mulsi_extended", "arith.mului_extended"),
    *("math.absi", "math.ctlz", "math.cttz"),
)
_STRUCTURED = ("scf.execute_region", "scf.for", "scf.if", "scf.index_switch", "scf.while")
_MOST_STRUCTURED = 16  # In one block.


def legalize(module: ir.Module) -> None:
    """Rewrite the ops that the passes after this would get wrong, or abort on."""
    rules = narrow.RULES | views.RULES | dict.fromkeys(_ONLY_FLAT, _flatten)
    for op in ops.find(module.operation, rules):
        with ir.InsertionPoint(op), op.location:
            rules[op.name](op)


def _flatten(op: ir.Operation) -> None:
    of = op.results[0].type
    if not isinstance(of, ir.VectorType) or of.rank < 2:
        return

    def flat(value: ir.Value) -> ir.Type:
        return ir.VectorType.get([prod(of.shape)], value.type.element_type)

    operands = [emit.op("vector.shape_cast", flat(value), value) for value in op.operands]
    built = ir.Operation.create(op.name, list(map(flat, op.results)), operands)
    pairs = zip(op.results, built.results, strict=True)
    ops.replace(op, *(emit.op("vector.shape_cast", old.type, new) for old, new in pairs))


def cut_long_blocks(module: ir.Module) -> None:
    """To lower a loop or a branch, upstream moves all the rest of its block. Keep that short."""
    for function in ops.functions(module):
        blocks = [ops.body_of(function)]
        structured = [op for op in ops.find(function, _STRUCTURED) if op.block == blocks[0]]
        cuts = set(structured[_MOST_STRUCTURED::_MOST_STRUCTURED])
        for op in list(blocks[0].operations) if cuts else []:
            if op.operation in cuts:
                blocks.append(blocks[-1].create_after())
            if len(blocks) > 1:
                blocks[-1].append(op)
        for block, following in pairwise(blocks):
            ir.Operation.create("cf.br", successors=[following], ip=ir.InsertionPoint(block))


def guard_recursion(module: ir.Module) -> None:
    """Have each function of the program that makes calls check that its stack has room."""
    runtime, entry = abi.Runtime(module), marks.entry_function(module).operation
    for function in ops.functions(module):
        if function != entry and ops.find(function, ("func.call", "func.call_indirect")):
            with ir.InsertionPoint.at_block_begin(ops.body_of(function)), function.location:
                place = runtime.text(ops.place_of(function.location).encode())
                runtime.call("linfuse_check_stack", place)


def hide_store_masks(module: ir.Module) -> None:
    """Keep LLVM from seeing the mask of a store that it may merge with a truncation.

    If it sees that one lane is on, LLVM 22's AVX-512 back end stores that lane at its full width,
    over the elements after it. So the mask is selected by a `true` that an empty `asm` hides.
    """
    if not Target.of(module).has("avx512f"):
        return
    i32 = emit.integer_type(32)
    same = {"asm_string": ir.StringAttr.get(""), "constraints": ir.StringAttr.get("=r,0")}
    for store in ops.find(module.operation, ["llvm.intr.masked.store"]):
        value, _, mask = store.operands
        element = value.type.element_type
        if not isinstance(element, ir.IntegerType) or element.width >= 64:
            continue
        with ir.InsertionPoint(store), store.location:
            one = emit.op("llvm.mlir.constant", i32, value=ir.IntegerAttr.get(i32, 1))
            hidden = emit.apply("llvm.inline_asm", one, **same)
            is_on = emit.op("llvm.trunc", emit.integer_type(1), hidden)
            off = emit.op("llvm.mlir.zero", mask.type)
            store.operands[2] = emit.apply("llvm.select", is_on, mask, off)


def finish_module(module: ir.Module) -> None:
    """Check that nothing is left to lower, and tell LLVM what to compile for."""
    names = ops.names_in(module.operation) - {"builtin.unrealized_conversion_cast"}
    for op in ops.find(module.operation, {n for n in names if not n.startswith("llvm.")})[1:]:
        raise SourceError(f"{ops.place_of(op.location)}: MLIR cannot lower this {op.name}")
    # Upstream promises LLVM that no load's offset is negative, which a negative stride breaks.
    _native.allow_unsigned_wrap(module.operation)
    target = Target.of(module)
    listed = ", ".join(f'"{feature}"' for feature in target.llvm_features)
    for op in module.body.operations:
        if op.operation.name == "llvm.func" and op.regions[0].blocks:
            op.attributes["target_cpu"] = ir.StringAttr.get(target.llvm_cpu)
            op.attributes["tune_cpu"] = ir.StringAttr.get(target.tuned_cpu)
            op.attributes["target_features"] = ir.Attribute.parse(
                f"#llvm.target_features<[{listed}]>"
            )
