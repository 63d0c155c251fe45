"""Taking Verbena off nodes, so that the old plugins can serve the pods that still run."""
