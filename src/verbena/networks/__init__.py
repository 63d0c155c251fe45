"""What users write about pod networks, parsed once for everyone."""
