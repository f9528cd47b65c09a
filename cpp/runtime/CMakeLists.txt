find_package(Threads REQUIRED)
add_library(LinfuseRuntime STATIC Arena.cpp BFloat16.cpp Pool.cpp Runtime.cpp)
target_include_directories(LinfuseRuntime PUBLIC .)
target_link_libraries(LinfuseRuntime PUBLIC Threads::Threads)
