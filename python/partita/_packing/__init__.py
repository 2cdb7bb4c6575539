"""Calls whose results have lengths that their data decides. They run between plans."""
