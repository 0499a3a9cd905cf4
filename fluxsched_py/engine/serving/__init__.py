"""Which job goes next: passes over the queue, the choice of victims, and why jobs wait."""
