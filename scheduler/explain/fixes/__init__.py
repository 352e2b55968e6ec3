"""Changes that would let a Pending pod run, each one checked by the engine."""
