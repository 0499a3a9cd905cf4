"""Flux's data formats in pure Python, with sets held as int bitsets."""
