"""Holds a job's pods, plans them together, and narrows their claims. See docs/placement.md."""
