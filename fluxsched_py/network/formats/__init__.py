"""Readers of the files in which sites describe their networks."""
