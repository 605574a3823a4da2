"""The `goalstate` command: it parses, calls and shows."""
