"""Plans saved as folders."""
