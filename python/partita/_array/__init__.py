"""The lazy array, which records what is done to it."""
