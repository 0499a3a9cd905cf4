"""Read how nodes are wired together, and make a `Network` of it."""
