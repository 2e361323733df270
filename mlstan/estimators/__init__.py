"""Estimators of the log evidence of any log density, with their errors and diagnostics.

The estimators refine one another's `Estimate`, in order of cost: `laplace`,
`importance_sampling` and `bridge_sampling`. They access a model only through `protocols`.
"""
