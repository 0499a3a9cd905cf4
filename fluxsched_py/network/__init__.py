"""The network between nodes: read how they are wired together, and make levels of it."""
