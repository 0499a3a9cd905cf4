"""Which nodes a job gets. Matching changes nothing."""
