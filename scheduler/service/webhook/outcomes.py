"""How a review ends. Whatever the result, the object is allowed."""

from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter

#: The first part of a review's path, and of its kopf handler's id.
WARN, ROUTE = "warn", "route"


class Result(StrEnum):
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


class Outcomes:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._reviews = Counter(
            "berth_webhook_reviews_total",
            "Admission reviews.",
            ("webhook", "result"),
            registry=registry,
        )
        for webhook, others in ((WARN, {Result.ROUTED}), (ROUTE, {Result.WARNED, Result.FITS})):
            for result in Result:
                if result not in others:
                    self._reviews.labels(webhook, result)

    def count(self, webhook: str, result: Result) -> None:
        self._reviews.labels(webhook, result).inc()
