# The bindings and mlir-opt each carry their own MLIR, so this is compiled once
# and linked twice.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(LinfusePasses OBJECT ${sources})
add_dependencies(LinfusePasses LinfusePassesIncGen)

# MLIR's headers set the build time, and MLIR's own code the time of a pass.
target_precompile_headers(LinfusePasses PRIVATE
  <mlir/Dialect/Affine/IR/AffineOps.h>
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/Linalg/IR/Linalg.h>
  <mlir/Dialect/Linalg/Transforms/Transforms.h>
  <mlir/Dialect/MemRef/IR/MemRef.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/Dialect/Tensor/IR/Tensor.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
)
target_compile_options(LinfusePasses PRIVATE $<$<CONFIG:Release>:-O1>)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(LinfusePasses PRIVATE -fno-rtti)
endif()
