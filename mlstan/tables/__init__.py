"""Read table files and DataFrames into typed rows."""
