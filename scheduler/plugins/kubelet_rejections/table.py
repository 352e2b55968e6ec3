"""Kubelets that turn Berth's pods away."""

import numpy as np

from scheduler.state.vectors import Vector, padded


class RejectionTable:
    def __init__(self) -> None:
        #: How many pods in a row each node has rejected, and when it last did.
        self.streak: Vector = np.zeros(0)
        self.latest: Vector = np.zeros(0)

    def grow(self, size: int) -> None:
        self.streak = padded(self.streak, size)
        self.latest = padded(self.latest, size)

    def add(self, row: int, now: float) -> None:
        self.streak[row] += 1
        self.latest[row] = now

    def clear(self, row: int) -> None:
        self.streak[row] = 0
