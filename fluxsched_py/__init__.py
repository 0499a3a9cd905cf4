"""A Flux scheduler that puts every task next to its GPU, NIC and memory."""

__version__ = "0.1.0"
