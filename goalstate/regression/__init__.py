"""Recordings, check, diff and transcript readers."""
