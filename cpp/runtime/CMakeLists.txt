find_package(Threads REQUIRED)
add_library(LinfuseRuntime STATIC
  Arena.cpp
  NarrowFloats.cpp
  Pages.cpp
  Pool.cpp
  Runtime.cpp
  Threads.cpp
  Tiles.cpp
  Timer.cpp
)
target_include_directories(LinfuseRuntime PUBLIC .)
target_link_libraries(LinfuseRuntime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
