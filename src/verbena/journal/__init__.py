"""The only code that touches the state folder."""
