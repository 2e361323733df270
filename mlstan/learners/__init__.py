"""Resolved learners: one module for each kind, and the factory that reads them."""
