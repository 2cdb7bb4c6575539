"""Hand-placed MPI: messages, the dictionary and the pool."""
