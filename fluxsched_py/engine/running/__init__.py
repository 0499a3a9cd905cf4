"""The jobs that hold resources, and those of them that must make way."""
