"""Read sessions that were recorded elsewhere, and import them as threads."""
