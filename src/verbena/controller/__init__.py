"""The InfiniBand controller, and the writer that runs beside each opensm."""
