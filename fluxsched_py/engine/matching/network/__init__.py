"""Which switches and blocks a job goes under. `search` is the way in."""
