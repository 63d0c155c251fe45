"""A simulated host, and the demonstration that runs the agent on it."""
