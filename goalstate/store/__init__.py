"""The store, its handles, the write loop and effects."""
