set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Linfuse)
set(LLVM_TARGET_DEFINITIONS TransformOps.td)
mlir_tablegen(TransformOps.h.inc -gen-op-decls)
mlir_tablegen(TransformOps.cpp.inc -gen-op-defs)
add_public_tablegen_target(LinfuseIncGen)

# What other compilers include. The rest is the library's own.
install(FILES
  Fusion.h FusionListener.h Match.h Passes.h Patterns.h Refusal.h
  Registration.h Schedule.h ${CMAKE_CURRENT_BINARY_DIR}/Passes.h.inc
  DESTINATION linfuse/include/linfuse)
