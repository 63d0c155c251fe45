"""Finding the allocation that the scheduler would find, without its exhaustive search."""
