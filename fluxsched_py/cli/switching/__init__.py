"""Change the scheduler of a running instance, and lose no job."""
