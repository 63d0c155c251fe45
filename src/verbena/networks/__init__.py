"""What users write about pod networks, parsed once for everyone."""

OWN_IPAM = "verbena-ipam"
