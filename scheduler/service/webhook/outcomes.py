"""How a review ends. Whatever the result, the object is allowed."""

from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter

#: The first part of a review's path, and of its kopf handler's id.
WARN, ROUTE = "warn", "route"


class Result(StrEnum):
    """How a review ended, as the label `result` of its metric says."""

    WARNED = "warned"
    FITS = "fits"
    ROUTED = "routed"
    EXEMPT = "exempt"
    NOT_READY = "not_ready"
    OVER_BUDGET = "over_budget"
    TOO_LARGE = "too_large"
    INVALID = "invalid"
    ERROR = "error"


class NoOpinionError(Exception):
    """Ends a review early, with no warning and no patch."""

    def __init__(self, result: Result) -> None:
        self.result = result


def review_counter(registry: CollectorRegistry) -> Counter:
    """Register and return the counter of reviews, with each possible series at 0."""
    name = "berth_webhook_reviews_total"
    reviews = Counter(name, "Admission reviews.", ("webhook", "result"), registry=registry)
    for webhook, others in ((WARN, {Result.ROUTED}), (ROUTE, {Result.WARNED, Result.FITS})):
        for result in Result:
            if result not in others:
                reviews.labels(webhook, result)
    return reviews
