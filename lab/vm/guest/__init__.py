"""Files that run inside the guest."""
