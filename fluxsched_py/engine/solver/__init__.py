"""The exact search on one node, in counts."""
