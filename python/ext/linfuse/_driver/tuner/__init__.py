"""`compile(tune=...)`: times other tiles and plans than those that the cost model chose."""
