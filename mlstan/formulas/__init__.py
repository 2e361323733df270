"""Regression formulas: encodings, families, priors and links on terms."""
