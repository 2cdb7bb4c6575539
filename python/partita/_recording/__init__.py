"""Runs the user's Python as it is, while its large array operations wait and are planned together."""
