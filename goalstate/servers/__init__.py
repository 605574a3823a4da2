"""MCP, the web app and Temporal: thin layers, each behind an extra."""
