"""What the service does for Queues: their watch, their status and their metrics."""
