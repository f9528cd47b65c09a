"""Chooses the register and cache blocks of a microkernel."""
