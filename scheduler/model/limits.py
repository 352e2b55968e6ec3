"""The most that Berth takes of what the API server does not limit. docs/limits.md explains each."""

from typing import NamedTuple


class Limit(NamedTuple):
    most: int
    #: What is counted, in the plural.
    what: str

    def refusal(self, count: int) -> str:
        """Return the sentence for a pod that has `count` of them, or "" if that is allowed."""
        if count <= self.most:
            return ""
        return f"This pod has {count:,} {self.what}, and Berth's limit is {self.most:,}."


# Of one pod.
LABELS = Limit(500, "labels")
CONTAINERS = Limit(500, "containers")
RESOURCES = Limit(64, "different resources in its requests")
TOLERATIONS = Limit(500, "tolerations")
HOST_PORTS = Limit(1000, "host ports")
VOLUMES = Limit(256, "claims and disks")
TERMS = Limit(1000, "affinity terms and spread constraints")
EXPRESSIONS = Limit(4000, "expressions in its selectors")
VALUES = Limit(20_000, "values and namespaces in its selectors")

# Of one claim that waits for a node.
CLAIM_EXPRESSIONS = Limit(32, "expressions in its selector")
CLAIM_VALUES = Limit(1000, "values in its selector")
