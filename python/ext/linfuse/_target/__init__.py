"""The machine that code is for, and what work costs on it."""
