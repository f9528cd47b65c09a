"""Finds attention, and runs it in one sweep over blocks of keys."""
