"""What the host has: network functions, their RDMA devices and their place in the machine."""
