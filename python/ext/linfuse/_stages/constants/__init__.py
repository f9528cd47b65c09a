"""The stage `hoist_constants`."""
