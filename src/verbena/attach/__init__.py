"""Giving a device to a sandbox and taking it back: journal first, and an undo for each step."""
