"""The API server's admission protocol, and the TLS that it demands."""
