"""Evidences and posterior draws of a study's linkage sets."""
