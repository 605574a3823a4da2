"""Threads, datasets, collections and indexes, from the log alone."""
