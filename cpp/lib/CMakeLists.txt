# The bindings and mlir-opt each carry their own MLIR, so this is compiled once
# and linked twice.
add_library(LinfusePasses OBJECT
  Analysis/BufferAliases.cpp
  Analysis/BufferFusionLegality.cpp
  Analysis/BufferTiles.cpp
  Analysis/BufferUses.cpp
  Analysis/Dependences.cpp
  Analysis/IndexBounds.cpp
  Analysis/TilePlan.cpp
  ErasedOps.cpp
  Match/Match.cpp
  Queries.cpp
  Registration.cpp
  Transforms/Bufferize.cpp
  Transforms/CategoryOps.cpp
  Transforms/ForwardDestinations.cpp
  Transforms/FuseBuffers.cpp
  Transforms/FuseElementwise.cpp
  Transforms/FusionPasses.cpp
  Transforms/LowerTransfers.cpp
  Transforms/OneShot.cpp
  Transforms/Simplify.cpp
  Transforms/Temporaries.cpp
  Transforms/TileAndFuse.cpp
  Transforms/Tiling.cpp
  Transforms/TransformOps.cpp
  Transforms/UpdateChains.cpp
)
add_dependencies(LinfusePasses LinfuseIncGen)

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
