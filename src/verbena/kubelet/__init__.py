"""The only code that touches kubelet: its sockets, its protocols and its checkpoint."""
