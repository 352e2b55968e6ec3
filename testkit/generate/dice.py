"""The kinds of random choice that the generator makes."""

import copy
from collections import defaultdict

# Small enough that a rule comes back while a scheduler still has it cached.
_REMEMBERED = 12


class Dice:
    """No choice is retried in a loop, so a `Random` that Hypothesis has shrunk works as well."""

    def __init__(self, rng):
        self._rng = rng
        self._recent = defaultdict(list)

    def chance(self, probability):
        # This way round, a draw that shrinks to zero leaves the feature out.
        return self._rng.random() > 1 - probability

    def between(self, low, high):
        return self._rng.randint(low, high)

    def pick(self, options):
        return self._rng.choice(list(options))

    def weighted(self, weights):
        """Pick a key of `weights`."""
        return self._rng.choices(list(weights), list(weights.values()))[0]

    def some(self, options, low, high):
        """Pick distinct options, in any order."""
        options = list(options)
        return self._rng.sample(options, min(len(options), self.between(low, high)))

    def several(self, make, most):
        """Make from one to `most` things, and usually few."""
        return [make() for _ in range(min(self.between(1, most), self.between(1, most)))]

    def recurring(self, topic, make, probability=0.4):
        """Make something, or repeat one that was lately made on the same topic."""
        recent = self._recent[topic]
        if recent and self.chance(probability):
            return copy.deepcopy(self.pick(recent))
        recent.append(make())
        del recent[:-_REMEMBERED]
        return copy.deepcopy(recent[-1])
