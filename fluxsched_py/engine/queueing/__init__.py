"""Which job goes next: the queue, passes over it, reservations and wake-ups."""
