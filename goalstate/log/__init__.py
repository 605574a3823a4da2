"""Commits as bytes and hashes, and the databases that keep them."""
