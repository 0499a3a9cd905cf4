"""The driver that connects the engine to a Flux broker."""
