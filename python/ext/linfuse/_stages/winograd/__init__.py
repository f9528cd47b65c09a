"""Convolutions with three taps along an axis, in fewer multiplications."""
