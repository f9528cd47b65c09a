"""The stages that take a Linalg program to the LLVM dialect."""
