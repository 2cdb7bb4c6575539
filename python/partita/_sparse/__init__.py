"""Products with SciPy's sparse matrices, and its iterative solvers."""
