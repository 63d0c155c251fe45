"""The CNI protocol, between the shim and the attacher."""
