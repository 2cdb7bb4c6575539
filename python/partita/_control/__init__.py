"""Plain `if`, `while` and `for` as the loops and branches of a whole plan."""
