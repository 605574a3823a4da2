"""Tools, prompts and the run loop. Agents see a turn through the `Turn` protocol."""
