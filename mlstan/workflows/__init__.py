"""One module for each command: they connect inference to results."""
