"""The rewrites of the `simplify_shapes` and `normalize` stages."""
