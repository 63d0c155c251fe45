"""A real one-node Kubernetes cluster in private namespaces. See docs/lab.md."""
