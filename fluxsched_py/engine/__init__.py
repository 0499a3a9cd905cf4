"""The scheduler itself: events and the time go in, decisions come out."""
