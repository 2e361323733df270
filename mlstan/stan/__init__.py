"""The Stan language: parsing, dataflow, distributions and data declarations."""
