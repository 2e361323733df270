"""Greedy and exhaustive searches for a linkage set, over any `EvidenceSource`."""
