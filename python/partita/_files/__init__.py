"""Arrays in files: `load`, `save` and memory maps."""
