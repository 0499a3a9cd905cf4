"""The values that the rest of the engine passes around."""
