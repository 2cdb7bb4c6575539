"""Calls of compiled functions: their options, plans, arguments and errors."""
