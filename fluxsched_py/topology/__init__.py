"""What a node looks like inside, and the formats that describe it."""
