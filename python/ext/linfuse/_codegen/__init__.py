"""Vector code for one op on one tile."""
