"""Decides which ops share a kernel, and the size of its tiles."""
