"""Learning from a domain that has no labels."""
