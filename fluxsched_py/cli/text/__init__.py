"""What the commands print: tables, times, and placements and waits in words."""
