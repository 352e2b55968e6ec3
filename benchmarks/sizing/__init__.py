"""`berth run` in a large cluster of lifelike objects."""
