"""Sizes as polynomials, and the reshapes between them."""
