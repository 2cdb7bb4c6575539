"""Large draws from NumPy's generators, as arrays that wait. They have NumPy's very bits."""
