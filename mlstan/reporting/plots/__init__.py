"""The plots of a result. Each is a Matplotlib figure that needs neither pyplot nor a display."""
