"""A cluster at one moment: listing it, pruning it, writing it out, and asking it questions."""
