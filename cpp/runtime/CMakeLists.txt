find_package(Threads REQUIRED)
add_library(LinfuseRuntime STATIC
  Arena.cpp
  NarrowFloats.cpp
  Pages.cpp
  Pool.cpp
  Quotas.cpp
  Runtime.cpp
  Threads.cpp
  Tiles.cpp
  Timer.cpp
)
target_include_directories(LinfuseRuntime PUBLIC .)
target_link_libraries(LinfuseRuntime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# An export compiles these and the runtime for its target, from the sources in
# the Python package. They are built here to be checked.
add_library(LinfuseLibrary OBJECT
  library/Interface.cpp
  library/Model.cpp
  library/Pointers.cpp
  library/Processor.cpp
)
