"""Why, verify, proofs and bundles."""
