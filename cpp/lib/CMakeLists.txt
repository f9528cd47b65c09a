# The bindings and mlir-opt each carry their own MLIR, so this is compiled once
# and linked into both, and into other compilers.
add_library(LinfusePasses STATIC
  Analysis/BufferAliases.cpp
  Analysis/BufferFusionLegality.cpp
  Analysis/BufferTiles.cpp
  Analysis/BufferUses.cpp
  Analysis/Cluster.cpp
  Analysis/Dependences.cpp
  Analysis/IndexBounds.cpp
  Analysis/TilePlan.cpp
  ErasedOps.cpp
  Match/Match.cpp
  Queries.cpp
  Registration.cpp
  Traversal.cpp
  WrapFlags.cpp
  Transforms/Bufferize.cpp
  Transforms/CategoryOps.cpp
  Transforms/Deallocations.cpp
  Transforms/ForwardDestinations.cpp
  Transforms/FunctionBoundaries.cpp
  Transforms/FuseBuffers.cpp
  Transforms/FuseElementwise.cpp
  Transforms/FusionListener.cpp
  Transforms/FusionPasses.cpp
  Transforms/LowerTransfers.cpp
  Transforms/OneShot.cpp
  Transforms/Simplify.cpp
  Transforms/Temporaries.cpp
  Transforms/TileAndFuse.cpp
  Transforms/TileGroup.cpp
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
  target_compile_options(LinfusePasses PRIVATE -fno-rtti
                         INTERFACE $<INSTALL_INTERFACE:-fno-rtti>)
endif()

# The CMake package, in the Python package's folder.
if(LLVM_ENABLE_ASSERTIONS)
  target_compile_options(LinfusePasses INTERFACE $<INSTALL_INTERFACE:-UNDEBUG>)
endif()
target_compile_features(LinfusePasses INTERFACE cxx_std_17)
set_target_properties(LinfusePasses PROPERTIES EXPORT_NAME Passes)
install(TARGETS LinfusePasses EXPORT LinfuseTargets
        ARCHIVE DESTINATION linfuse/lib INCLUDES DESTINATION linfuse/include)
install(EXPORT LinfuseTargets NAMESPACE Linfuse::
        DESTINATION linfuse/lib/cmake/linfuse)
configure_file(LinfuseConfig.cmake.in package/LinfuseConfig.cmake @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/package/LinfuseConfig.cmake
        DESTINATION linfuse/lib/cmake/linfuse)
