"""What is promised to blocked jobs, and what that leaves for the others."""
