"""Following the links between pools, networks, pods and claims."""
