"""Generated at build time."""
