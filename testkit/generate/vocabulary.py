"""The names that objects are made from. They are few, so that rules and labels often meet."""

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "example.com/rack"
GENERATION = "example.com/generation"

#: Each key's values, and the share of nodes that have the key.
NODE_LABELS = {
    ZONE: (("a", "b", "c", "a", "b", "c", "d", ""), 0.9),
    RACK: (("r1", "r2", "r3", "r4", "r5", ""), 0.75),
    "disk": (("ssd", "ssd", "hdd", ""), 0.75),
    # For Gt and Lt: a leading zero, a word, and a number just past int64.
    GENERATION: (("1", "2", "3", "4", "10", "03", "new", "9223372036854775808"), 0.8),
}
TOPOLOGY_KEYS = {HOSTNAME: 8, ZONE: 8, RACK: 4, "disk": 3, "example.com/unused": 0.3}

POD_LABELS = {
    "app": (("web", "api", "db", "cache"), 0.9),
    "tier": (("front", "back", ""), 0.6),
    "revision": (("v1", "v2"), 0.6),
}

NAMESPACES = {"shop": 6, "bank": 2, "lab": 1}
NAMESPACE_LABELS = {"team": (("red", "blue", ""), 0.7), "stage": (("live", "test"), 0.6)}

TAINT_KEYS = ("dedicated", "example.com/spot", "maintenance")
TAINT_VALUES = ("gpu", "batch", "")
TAINT_EFFECTS = {"PreferNoSchedule": 3, "NoSchedule": 2, "NoExecute": 1}

GPU = "nvidia.com/gpu"
FPGA = "example.com/fpga"
LICENCE = "example.com/licence"
#: Counted like an extended resource without being one, so it cannot be ignored.
BATTERY = "kubernetes.io/battery"
HUGEPAGES = "hugepages-2Mi"
STORAGE = "ephemeral-storage"

_MI = 1 << 20
#: The names under which a node lists an image, and its size. The size is the same on every node,
#: as kube-scheduler remembers only the first that it hears of.
IMAGES = {
    ("web:1",): 180 * _MI,
    ("web:latest", "web@sha256:" + "ab" * 32): 410 * _MI + 7,
    ("registry.example:5000/db:latest",): 950 * _MI,
    ("registry.example/model:2",): 9000 * _MI,
    ("tiny:1",): 5 * _MI,
    ("untagged",): 700 * _MI,
}
POD_IMAGES = (
    *(name for names in IMAGES for name in names),
    "web",
    "registry.example:5000/db",
    "docker.io/library/web:1",
    "nowhere:1",
)

#: The overhead of each RuntimeClass.
RUNTIME_CLASSES = {"micro-vm": {"cpu": "250m", "memory": "120Mi"}, "shim": {"memory": "1500m"}}


def draw(dice, vocabulary):
    """Give each key one of its values, or leave it out."""
    return {
        key: dice.pick(values) for key, (values, share) in vocabulary.items() if dice.chance(share)
    }
