"""The summary file format, and the likelihood surrogate that it stores."""
