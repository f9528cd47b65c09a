"""The ways in that do not start from Linalg."""
