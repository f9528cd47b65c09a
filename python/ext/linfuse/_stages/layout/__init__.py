"""Arranges tensors in memory as the kernels that read them want."""
