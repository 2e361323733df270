"""The robust posterior: an evidence-weighted average of two models with soft ties."""
