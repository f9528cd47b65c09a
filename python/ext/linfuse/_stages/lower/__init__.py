"""From ops on buffers to the LLVM dialect, and to calls of the runtime."""
