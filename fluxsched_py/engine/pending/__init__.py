"""The jobs that wait, in classes and lines."""
