"""What exists and what is in use: the inventory, its index, and the running jobs."""
