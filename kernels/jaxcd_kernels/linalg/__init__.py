"""Small-matrix algebra, and random numbers."""
