"""The functions for MLIR's passes run those passes. test_passes.py has the ones of Linalg."""

import pytest
from linfuse import Pipeline, passes
from mlir import ir

FUNCTION = """!m = memref<8xf32>
!t = tensor<8xf32>
!v = vector<8xf32>
func.func private @use(!m)
func.func private @same(%x: f32) -> f32 {{ return %x : f32 }}
func.func @main(%f: f32, %n: i32, %i: index, %c: i1, %z: complex<f32>, %m: !m, %t: !t, %v: !v) {{
  {}
  return
}}"""
KEEP = '\n"test.keep"(%r) : ({}) -> ()'
ALLOC = "%a = memref.alloc() : !m\n func.call @use(%a) : (!m) -> ()"
LOOP = "scf.for %j = %i to %i step %i {{ {} }}"
BRANCH = "cf.cond_br %c, ^left, ^join\n^left:\n memref.store %f, %m[%i] : !m\n cf.br ^join\n^join:"
VIEW = """%s = memref.subview %m[%i] [4] [1] : !m to memref<4xf32, strided<[1], offset: ?>>
  memref.store %f, %s[%i] : memref<4xf32, strided<[1], offset: ?>>"""
EXP = "%e = tensor.empty() : !t\n %x = linalg.exp ins(%t : !t) outs(%e : !t) -> !t\n"
DIM = """%zero = arith.constant 0 : index
  %e = tensor.empty(%i) : tensor<?xf32>
  %x = linalg.fill ins(%f : f32) outs(%e : tensor<?xf32>) -> tensor<?xf32>
  %r = tensor.dim %x, %zero : tensor<?xf32>"""
DEALLOC = "bufferization.dealloc (%m : !m) if (%c)"


def doing(body, result=None):
    return FUNCTION.format(body + (KEEP.format(result) if result else ""))


# By pass: a program, and text that the pass brings in (+) or takes out (-).
EFFECTS = {
    "arith_emulate_unsupported_floats": (
        doing("%b = arith.truncf %f : f32 to bf16\n%r = arith.negf %b : bf16"),
        "+arith.extf",
    ),
    "arith_expand": (doing("%r = arith.ceildivsi %n, %n : i32", "i32"), "-ceildivsi"),
    "buffer_deallocation_simplification": (
        doing(f"{ALLOC}\n%r = bufferization.dealloc (%a : !m) if (%c) retain (%m : !m)", "i1"),
        "-retain",
    ),
    "buffer_hoisting": (
        doing(
            f"%r = scf.if %c -> !m {{ {ALLOC}\nscf.yield %a : !m }} else {{ scf.yield %m : !m }}"
        ),
        "+> %0 = scf.if",
    ),
    "buffer_loop_hoisting": (doing(LOOP.format(ALLOC)), "+> scf.for"),
    "buffer_results_to_out_params": (
        "func.func private @f(%m: memref<8xf32>) -> memref<8xf32> { return %m : memref<8xf32> }",
        "+memref.copy",
    ),
    "bufferization_lower_deallocations": (doing(DEALLOC), "+memref.dealloc"),
    "canonicalize": (doing("%r = arith.subi %n, %n : i32", "i32"), "+arith.constant 0"),
    "convert_arith_to_llvm": (doing("%r = arith.addi %n, %n : i32"), "+llvm.add"),
    "convert_cf_to_llvm": (doing(BRANCH), "+llvm.cond_br"),
    "convert_complex_to_libm": (doing("%r = complex.sqrt %z : complex<f32>"), "+@csqrtf"),
    "convert_complex_to_llvm": (doing("%r = complex.re %z : complex<f32>"), "+llvm.extractvalue"),
    "convert_complex_to_standard": (doing("%r = complex.neg %z : complex<f32>"), "+arith.negf"),
    "convert_func_to_llvm": ("func.func @main() { return }", "+llvm.func"),
    "convert_index_to_llvm": (doing("%r = index.add %i, %i"), "+llvm.add"),
    "convert_linalg_to_std": (doing("linalg.fill ins(%f : f32) outs(%m : !m)"), "+@linalg_fill"),
    "convert_math_to_funcs": (doing("%r = math.ipowi %n, %n : i32"), "+@__mlir_math_ipowi"),
    "convert_math_to_libm": (doing("%r = math.sin %f : f32"), "+@sinf"),
    "convert_math_to_llvm": (doing("%r = math.sin %f : f32"), "+llvm.intr.sin"),
    "convert_scf_to_cf": (doing(LOOP.format(ALLOC)), "+cf.cond_br"),
    "convert_tensor_to_linalg": (
        doing(
            "%r = tensor.pad %t low[1] high[1] { ^bb0(%j: index): tensor.yield %f : f32 }"
            " : !t to tensor<10xf32>"
        ),
        "-tensor.pad",
    ),
    "convert_to_llvm": (doing("%r = arith.addi %n, %n : i32"), "+llvm.add"),
    "convert_ub_to_llvm": (doing("%r = ub.poison : f32"), "+llvm.mlir.poison"),
    "convert_vector_to_llvm": (doing("%r = vector.fma %v, %v, %v : !v", "!v"), "+fmuladd"),
    "convert_vector_to_scf": (doing("vector.print %v : !v"), "+scf.for"),
    "cse": (doing("%r = math.sin %f : f32"), "-math.sin"),
    "drop_equivalent_buffer_results": (
        "func.func private @f(%m: memref<8xf32>) -> memref<8xf32> { return %m : memref<8xf32> }",
        "-->",
    ),
    "eliminate_empty_tensors": (
        "!t = tensor<8xf32>\nfunc.func @main(%t: !t, %big: tensor<9xf32>) -> tensor<9xf32> {"
        f"{EXP} %r = tensor.insert_slice %x into %big[0] [8] [1] : !t into tensor<9xf32>\n"
        "return %r : tensor<9xf32> }",
        "+tensor.extract_slice",
    ),
    "empty_tensor_to_alloc_tensor": (doing("%r = tensor.empty() : !t", "!t"), "+alloc_tensor"),
    "expand_realloc": (doing("%r = memref.realloc %m : !m to memref<9xf32>"), "+memref.copy"),
    "expand_strided_metadata": (doing(VIEW), "+memref.reinterpret_cast"),
    "finalize_memref_to_llvm": (doing(ALLOC), "+@malloc"),
    "fold_memref_alias_ops": (doing(VIEW), "-memref.subview"),
    "fold_tensor_subset_ops": (
        doing(
            "%s = tensor.extract_slice %t[%i] [4] [1] : !t to tensor<4xf32>\n"
            "%r = vector.transfer_read %s[%i], %f {in_bounds = [true]}"
            " : tensor<4xf32>, vector<2xf32>",
            "vector<2xf32>",
        ),
        "-tensor.extract_slice",
    ),
    "inline": (doing("%r = call @same(%f) : (f32) -> f32"), "-@same"),
    "lift_cf_to_scf": (doing(BRANCH), "+scf.if"),
    "loop_invariant_code_motion": (doing(LOOP.format("%r = math.sin %f : f32")), "+f32 scf.for"),
    "lower_affine": (doing("%r = affine.apply affine_map<(d) -> (d * 3)>(%i)"), "+arith.muli"),
    "lower_vector_mask": (
        doing(
            "%k = vector.create_mask %i : vector<8xi1>\n"
            "vector.mask %k { vector.transfer_write %v, %m[%i] : !v, !m } : vector<8xi1>"
        ),
        "-vector.mask",
    ),
    "lower_vector_multi_reduction": (
        doing("%r = vector.multi_reduction <add>, %v, %f [0] : !v to f32", "f32"),
        "-multi_reduction",
    ),
    "memref_expand": (
        doing(
            "%shape = memref.alloca() : memref<1xindex>\n"
            "%r = memref.reshape %m(%shape) : (!m, memref<1xindex>) -> memref<?xf32>"
        ),
        "+memref.reinterpret_cast",
    ),
    "one_shot_bufferize": (doing(EXP), "+memref.alloc"),
    "ownership_based_buffer_deallocation": (doing(ALLOC), "+bufferization.dealloc"),
    "reconcile_unrealized_casts": (
        doing("%r = builtin.unrealized_conversion_cast %n : i32 to f32"),
        "-unrealized",
    ),
    "remove_dead_values": (doing("%r = math.sin %f : f32"), "-math.sin"),
    "resolve_ranked_shaped_type_result_dims": (doing(DIM, "index"), "-tensor.dim"),
    "resolve_shaped_type_result_dims": (doing(DIM, "index"), "-tensor.dim"),
    "scf_forall_to_for": (doing("scf.forall (%j) in (8) {}"), "-scf.forall"),
    "strip_debuginfo": (doing(""), '-loc("-"'),
    "symbol_dce": (doing(""), "-@same"),
    "symbol_privatize": (doing(""), "+private @main"),
}


def text_of(module):
    """On one line, with the locations at its end."""
    locations = module.operation.get_asm(enable_debug_info=True).partition("\n}")[2]
    return " ".join(str(module).split()) + locations


@pytest.mark.parametrize("name", EFFECTS)
def test_a_pass_has_its_effect(name):
    text, change = EFFECTS[name]
    module, is_added = parse_loosely(text), change[0] == "+"
    assert (change[1:] in text_of(module)) != is_added
    options = {"source_types": ["bf16"]} if "emulate" in name else {}
    Pipeline([getattr(passes, name)(**options)]).run(module)
    assert (change[1:] in text_of(module)) == is_added


def parse_loosely(text):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)
