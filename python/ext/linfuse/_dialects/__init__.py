"""Lowers TOSA, StableHLO and torch-mlir's own ops to Linalg."""
