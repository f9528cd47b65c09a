"""What runs of upstream's canonicalization, and what is kept from running because it is wrong.

A pattern runs only if `PATTERNS` names it. A folder cannot be turned off, and runs in every greedy
driver and dialect conversion, so its op is rewritten before the first of them.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from mlir import ir

from linfuse import passes
from linfuse._ir import ops
from linfuse._stages.prepare import slices, workarounds
from linfuse._stages.prepare.control_flow import drop_after_failure
from linfuse.passes._pipeline import Pipeline, Step


class Fault(NamedTuple):
    """A fault of MLIR 22: patterns that are left out, or ops that `rewrite` keeps from it."""

    number: int  # In llvm/llvm-project.
    effect: str
    names: tuple[str, ...]
    rewrite: Callable[[ir.Operation], object] | None = None


FAULTS = (
    Fault(
        139925,
        "an integer that is converted and truncated rounds once",
        ("TruncFSIToFPToSIToFP", "TruncFUIToFPToUIToFP"),
    ),
    Fault(173271, "the outputs of a forall swap", ("FoldTensorCastOfOutputIntoForallOp",)),
    Fault(222143, "so do those of one iteration", ("ForallOpSingleOrZeroIterationDimsFolder",)),
    Fault(219456, "a value that a while forwards twice is lost", ("WhileMoveIfDown",)),
    # `slices.settle` does the work of these two.
    Fault(178118, "a slice drops the wrong unit dimension", ("SliceReturnTypeCanonicalizer",)),
    Fault(
        217361,
        "so does an insertion, and without that pattern the other leaves invalid IR",
        ("InsertSliceOpConstantArgumentFolder", "InsertSliceOpSourceCastInserter"),
    ),
    Fault(184334, "and so does a view with dynamic strides", slices.SLICES, slices.settle),
    Fault(179985, "a long loop over i8 never runs", ("scf.for",), workarounds.widen_counter),
    Fault(111589, "a switch sees 32 bits", ("scf.index_switch",), workarounds.number_cases),
    Fault(216042, "x - y < 0 becomes x < y", ("index.cmp",), workarounds.compare_in_arith),
    Fault(
        212072, "x ^ x aborts on a dynamic shape", ("arith.xori",), workarounds.generalize_dynamic
    ),
    Fault(178428, "and so does x == x", ("arith.cmpi",), workarounds.generalize_dynamic),
    Fault(
        181613,
        "composition makes a mod of i + ((i floordiv s) * s - 1)",
        ("affine.apply", "affine.min", "affine.max"),
        workarounds.expand_divisions,
    ),
    Fault(
        90296,
        "a cast to a narrow integer and back does not wrap",
        ("arith.index_cast", "arith.index_castui"),
        workarounds.expose_truncation,
    ),
    Fault(223949, "a load outside a constant aborts", ("affine.load",), workarounds.expand_load),
    Fault(216315, "merged casts keep a flag of one", ("arith.trunci",), workarounds.drop_flags),
    Fault(212781, "log(exp(z)) is z", ("complex.log",), workarounds.hide_operands),
    Fault(212751, "-0 + 0 is -0", ("complex.add",), workarounds.hide_operands),
    Fault(
        221384,
        "(a + b) - b is a, exp(log(z)) is z, and an infinity times 1 has no NaN",
        ("complex.sub", "complex.exp", "complex.mul", "complex.div"),
        workarounds.hide_operands,
    ),
)

# They make shapes static, and remove what does nothing. Scalar arithmetic is left to LLVM. The
# names are the C++ types, with `~` for an anonymous namespace. A pattern that is a function has
# none: the one that matters erases an assertion that holds.
PATTERNS = tuple(
    name.replace("~", "{anonymous}::")
    for name in (
        *("FoldTensorCastProducerOp", ""),
        *(f"~SimplifyAffineOp<mlir::affine::Affine{op}Op>" for op in ("Apply", "Min", "Max")),
        *(
            f"{pattern}<mlir::affine::Affine{op}Op>"
            for pattern in (
                "CanonicalizeSingleResultAffineMinMaxOp",
                "CanonicalizeAffineMinMaxOpExprAndTermOrder",
                "DeduplicateAffineMinMaxExpressions",
                "MergeAffineMinMaxOp",
            )
            for op in ("Min", "Max")
        ),
        *("~IndexCastOfIndexCast", "~IndexCastUIOfIndexCastUI"),
        *("~EraseDeadLinalgOp", "~EraseIdentityLinalgOp<mlir::linalg::GenericOp>"),
        *("~FoldTensorCastConsumerOp", "~InferStaticShapeOfOperands"),
        *("~DimOfCastOp", "~DimOfDestStyleOp", "~DimOfReshapeOp", "~DimOfForallOp"),
        *("~DimOfToTensorFolder", "~FoldDimOfAllocTensorOp", "~FoldEmptyTensorWithDimOp"),
        *("~FoldEmptyTensorWithCastOp", "~ReplaceEmptyTensorStaticShapeDims"),
        *("~ChainedTensorCast", "~TensorCastExtractSlice", "~ExtractFromTensorCast"),
        *("~ExtractSliceOpCastFolder", "~ConvertToStaticExpandShape", "~FoldCollapseOfCastOp"),
        "~InsertSliceOpCastFolder<mlir::tensor::InsertSliceOp>",
        "~InsertSliceOpCastFolder<mlir::tensor::ParallelInsertSliceOp>",
        *("~FoldStaticZeroPadding", "~FoldStaticPadding"),
        *("~FoldSourceTensorCast", "~FoldTargetTensorCast"),
        *(
            name.format(
                expand=f"mlir::{of}::ExpandShapeOp", collapse=f"mlir::{of}::CollapseShapeOp"
            )
            for of in ("tensor", "memref")
            for name in (
                "mlir::ComposeReassociativeReshapeOps<{expand}, mlir::ReshapeOpKind::kExpand>",
                "mlir::ComposeReassociativeReshapeOps<{collapse}, mlir::ReshapeOpKind::kCollapse>",
            )
        ),
        *(
            f"~FoldReshapeWith{source}<mlir::tensor::{op}ShapeOp>"
            for source in ("Constant", "FromElements")
            for op in ("Expand", "Collapse")
        ),
        "mlir::OpWithOffsetSizesAndStridesConstantArgumentFolder<mlir::memref::SubViewOp, "
        "SubViewReturnTypeCanonicalizer, SubViewCanonicalizer>",
        *("~SubViewOpMemRefCastFolder", "~TrivialSubViewOpFolder"),
        *("CollapseShapeOpMemRefCastFolder", "~FoldEmptyCopy", "~FoldSelfCopy"),
        *(
            "~SimplifyAllocConst<mlir::memref::AllocOp>",
            "~SimplifyDeadAlloc<mlir::memref::AllocOp>",
        ),
        *("~SimplifyTrivialLoops", "~ForallOpControlOperandsFolder"),
        *("~RemoveStaticCondition", "~RemoveEmptyElseBranch", "~ConvertTrivialIfToSelect"),
        *("~MakeRegionBranchOpSuccessorInputsDead", "~RemoveDeadRegionBranchOpSuccessorInputs"),
        *("FoldConstantCase", "SingleBlockExecuteInliner"),
    )
)

_REWRITES = {name: fault.rewrite for fault in FAULTS if fault.rewrite for name in fault.names}


def avoid_folders(found: Iterable[ir.Operation]) -> None:
    """Rewrite those of `found` that have a wrong folder. Complex ops have to be lowered next."""
    for op, rewrite in [(op, _REWRITES[op.name]) for op in found if op.name in _REWRITES]:
        with ir.InsertionPoint(op), op.location:
            rewrite(op)


def simplify(module: ir.Module) -> None:
    canonicalize = Pipeline([passes.canonicalize(enable_patterns=PATTERNS)])
    canonicalize.run(module, verify=False)
    while _settle(module):
        canonicalize.run(module, verify=False)


def _settle(module: ir.Module) -> bool:
    """Deal with the constants that canonicalization has found. Return whether to run it again."""
    has_changed = False
    # Last first, so that nothing is visited once it is erased.
    for op in reversed(ops.find(module.operation, {*slices.SLICES, "cf.assert"})):
        if op.name != "cf.assert":
            with ir.InsertionPoint(op), op.location:
                has_changed |= slices.settle(op)
        elif ops.integer(op.operands[0]) == 0:
            drop_after_failure(op)
    return has_changed


def clean_up() -> list[Step]:
    return [simplify, passes.cse()]
