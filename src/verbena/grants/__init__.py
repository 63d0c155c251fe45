"""What a container gets for a device, and who holds which: computed once for every API."""
