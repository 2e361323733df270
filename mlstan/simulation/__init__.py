"""The operating characteristics of a study, estimated by repeating it on simulated data."""
