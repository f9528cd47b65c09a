add_library(LinfusePlugin MODULE Plugin.cpp)
target_link_libraries(LinfusePlugin PRIVATE LinfusePasses MLIR LLVM)
target_link_options(LinfusePlugin PRIVATE -Wl,-z,defs)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(LinfusePlugin PRIVATE -fno-rtti)
endif()
set_target_properties(LinfusePlugin PROPERTIES
  INSTALL_RPATH "$ORIGIN/../mlir/lib;$ORIGIN/../llvm/lib")
install(TARGETS LinfusePlugin DESTINATION linfuse)
