"""Benchmarks. Every figure is a ratio to a peer, or to a smaller case, from one run."""
