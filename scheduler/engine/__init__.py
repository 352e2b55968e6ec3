"""Facts in, instructions out: the queue and the scheduling cycle, with no I/O."""
