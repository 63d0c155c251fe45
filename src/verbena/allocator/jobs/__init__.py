"""Placing the pods of a job together, all or none. See docs/placement.md."""
