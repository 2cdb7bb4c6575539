"""Reports of plans and of their runs."""
