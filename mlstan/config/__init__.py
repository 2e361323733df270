"""Validated user input, and the limits that apply to it."""
