"""Runs the user's Python, while its large array operations wait and are planned together."""
