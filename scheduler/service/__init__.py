"""The long-running process: wiring, metrics and health."""
