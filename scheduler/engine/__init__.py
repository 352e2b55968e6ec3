"""The scheduling queue and cycle, with no I/O: events go in, and instructions come out."""
