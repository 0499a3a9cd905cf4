"""Submit a job again when it has lost a node or was preempted, if its user signed for that."""
