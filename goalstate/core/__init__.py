"""Events, the lifecycles, decide and evolve. Nothing here reads a clock or a database."""
