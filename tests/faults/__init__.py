"""Seeded faults. Each function asserts what must hold, and returns counts of what it did."""
