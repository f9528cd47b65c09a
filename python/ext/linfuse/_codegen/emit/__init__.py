"""Builds the vector loops that a plan describes."""
