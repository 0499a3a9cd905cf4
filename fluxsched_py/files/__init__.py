"""Read YAML, JSON and TOML files within limits."""
