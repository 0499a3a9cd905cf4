"""Which nodes the reservations close to a job, and when."""
