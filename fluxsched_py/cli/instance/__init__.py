"""What the commands read from a running Flux instance."""
