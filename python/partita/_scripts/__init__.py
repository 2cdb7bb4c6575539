"""Runs a whole script, or the cells of a notebook, with their large array operations recorded."""
