"""The best that one node can do for a job, and the ids that go with it."""
