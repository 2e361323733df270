"""Text, plots, HTML and CSV views of results."""
