"""Which devices each pool takes, and why not the rest."""
