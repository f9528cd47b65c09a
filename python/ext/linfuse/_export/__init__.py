"""Shared libraries that run a program without Python. `runtime/` has the C++ that they hold."""
