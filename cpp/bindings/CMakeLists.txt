find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(_native NB_DOMAIN linfuse NB_SUPPRESS_WARNINGS
  Arrays.cpp
  Emitter.cpp
  Function.cpp
  Host.cpp
  Module.cpp
  Objects.cpp
  Queries.cpp
  Sections.cpp
)
if(NOT LLVM_ENABLE_RTTI)
  set_source_files_properties(Emitter.cpp PROPERTIES COMPILE_OPTIONS -fno-rtti)
endif()
target_link_libraries(_native PRIVATE
  LinfusePasses
  LinfuseRuntime
  Python::NumPy
  ${MLIR_INSTALL_PREFIX}/_mlir_libs/libMLIRPythonCAPI.so
  LLVM
)
target_link_options(_native PRIVATE -Wl,--as-needed)
set_target_properties(_native PROPERTIES
  INSTALL_RPATH "$ORIGIN/../mlir/_mlir_libs;$ORIGIN/../llvm/lib")
install(TARGETS _native DESTINATION linfuse)
