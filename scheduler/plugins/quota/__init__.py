"""Queues: guarantees and limits for teams, borrowing, and reclaim."""
