"""The node agent: wiring and lifecycle."""
