"""What the engine would decide for a whole gang, and what would change that."""
