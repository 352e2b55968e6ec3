"""The checks. Each says what it lets pass, since a false alarm costs more than a miss."""
