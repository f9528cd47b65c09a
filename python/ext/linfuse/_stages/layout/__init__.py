"""The stage `arrange_factors`: lays out the operands of contractions for their microkernels."""
