# A compiler of one's own, which links linfuse's passes.
#
#   cmake -S examples/opt -B build/opt -DLinfuse_DIR="$(python -c 'import linfuse; print(linfuse.cmake_dir())')"
#   cmake --build build/opt
#   build/opt/example-opt examples/mlp.mlir --example-simplify --linfuse-tile-and-fuse=tile-sizes=32

cmake_minimum_required(VERSION 3.20)
project(example-opt LANGUAGES C CXX)

find_package(Linfuse REQUIRED CONFIG)

add_executable(example-opt example-opt.cpp)
target_link_libraries(example-opt PRIVATE Linfuse::Passes)
