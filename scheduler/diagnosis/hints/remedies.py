"""What a redacted hint tells the pod's author to do, since they cannot run `berth explain`.

Each names the field to look at. None advises asking for less or dropping a rule: the pod may be
just what its author meant.
"""

_IF_RIGHT = "if it is right, ask an administrator for"

NODE_NAME = "Check spec.nodeName."
NODE_SELECTOR = "spec.nodeSelector"
NODE_AFFINITY = "spec.affinity.nodeAffinity"
POD_AFFINITY = "spec.affinity.podAffinity"
SPREAD = "spec.topologySpreadConstraints"
REQUESTS = "resources.requests"

TAINT = "Check spec.tolerations, or ask an administrator whether the pod may run there."
CORDON = "Wait for the cordon to be lifted."
PROFILE = "Ask an administrator which nodes spec.schedulerName allows."
DEFAULT_SPREAD = f"Ask an administrator, or give the pod its own {SPREAD}."

FULL = f"Check {REQUESTS}, or wait for other pods to end."
TOO_MANY_PODS = "Wait for other pods to end."
HOST_PORT = "Check the containers' hostPort, or wait for the port to come free."

SKEW = f"Check {SPREAD}, or wait for room in a domain with fewer such pods."
NO_COMPANY = f"Check {POD_AFFINITY}, and that those pods run."
AVOIDING = f"Check spec.affinity.podAntiAffinity; {_IF_RIGHT} more nodes."
AVOIDED = "Check metadata.labels, or wait for those pods to end."

NO_CLAIM = "Check claimName in spec.volumes, or create the claim."
UNBOUND = "Check the claim's spec and its events."
NO_VOLUME = f"Check the claim's spec; {_IF_RIGHT} a volume."
OUT_OF_REACH = (
    "Check the pod's nodeSelector and affinity, or ask an administrator about the volume."
)
IN_USE = "Check spec.volumes, or wait for the other pod to end."
ATTACH_LIMIT = "Check spec.volumes, or wait for other pods to end."


def check(field: str) -> str:
    """Return the remedy for a field that no node can satisfy."""
    return f"Check {field}; {_IF_RIGHT} such a node."
