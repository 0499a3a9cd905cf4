"""Answers about the engine's state, as JSON values. A report changes nothing."""
