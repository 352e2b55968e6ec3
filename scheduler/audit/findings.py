"""What an audit can find."""

from enum import StrEnum
from typing import NamedTuple

from scheduler.snapshot.objects import Ref

#: The annotation that lists the ids of an object's accepted findings.
IGNORE = "berth/audit-ignore"


class Id(StrEnum):
    """The kinds of finding, gravest first. Users write them in flags, so they never change."""

    DEVICE_GIVEN_TWICE = "device-given-twice"
    NO_NODE = "no-node"
    UNKNOWN_DEVICE_CLASS = "unknown-device-class"
    NO_MATCHING_DEVICE = "no-matching-device"
    PODS_REFUSED = "pods-refused"
    OVER_QUOTA = "over-quota"
    LARGER_THAN_LIMIT = "larger-than-limit"
    UNKNOWN_SCHEDULER = "unknown-scheduler"
    GANG_WITHOUT_TERMS = "gang-without-terms"
    GANG_TOO_FEW_MEMBERS = "gang-too-few-members"
    GANG_TOO_LARGE = "gang-too-large"
    GANG_WITHOUT_DOMAIN = "gang-without-domain"
    GANG_IGNORED = "gang-ignored"
    GANG_MINIMUM_IGNORED = "gang-minimum-ignored"
    GANG_FIELD_IGNORED = "gang-field-ignored"
    SELECTOR_WITHOUT_TOLERATION = "selector-without-toleration"
    TOLERATION_NEAR_MISS = "toleration-near-miss"
    TOO_FEW_DOMAINS = "too-few-domains"
    TOO_MANY_REPLICAS = "too-many-replicas"
    DAEMONSET_MISSES_NODES = "daemonset-misses-nodes"
    CRITICAL_MISSES_NODES = "critical-misses-nodes"
    NAMESPACE_DISPUTED = "namespace-disputed"
    QUEUE_MISTAKE = "queue-mistake"
    GUARANTEES_EXCEED_NODES = "guarantees-exceed-nodes"
    RECLAIM_DISABLED = "reclaim-disabled"
    ACCELERATORS_NOT_GUARANTEED = "accelerators-not-guaranteed"
    BORROWERS_OF_OTHER_SCHEDULERS = "borrowers-of-other-schedulers"
    OUTSIDE_QUEUES = "outside-queues"
    QUEUE_UNDER_KUEUE = "queue-under-kueue"
    UNUSABLE_POOL = "unusable-pool"
    LEAKED_DEVICES = "leaked-devices"
    AFFINITY_BROKEN = "affinity-broken"
    ONE_NODE = "one-node"
    REPLICAS_ON_ONE_NODE = "replicas-on-one-node"
    REPLICAS_IN_ONE_ZONE = "replicas-in-one-zone"
    SPREAD_DRIFTED = "spread-drifted"
    TOLERATION_WITHOUT_SELECTOR = "toleration-without-selector"
    NO_GPU_ON_GPU_NODE = "no-gpu-on-gpu-node"
    HIGH_DEFAULT_PRIORITY = "high-default-priority"
    SYSTEM_PRIORITY = "system-priority"
    PREEMPTIBLE_WITHOUT_BUDGET = "preemptible-without-budget"
    TAINT_EXPIRED = "taint-expired"
    POOL_KEYS_DIFFER = "pool-keys-differ"
    NOT_FOR_BERTH = "not-for-berth"
    BAD_ANNOTATION = "bad-annotation"


class Finding(NamedTuple):
    """One mistake, with what to do about it."""

    id: Id
    #: A workload, a PriorityClass, a Namespace, a Node, a Queue, a ResourceClaim or its template,
    #: or one of the pseudo-kinds `Taint`, `Device` and `Pool`.
    about: Ref
    #: One line that follows the object's name.
    message: str
    #: What to do.
    advice: str
    #: For a taint, its nodes. Their annotations speak for it.
    nodes: tuple[str, ...] = ()
    #: The other objects that bring it about. It counts for files that hold any of them.
    related: tuple[Ref, ...] = ()


class Note(NamedTuple):
    """What a reader must know of how a workload was audited."""

    about: Ref
    #: A sentence that follows the workload's name.
    text: str
    #: Whether a check was left out or rests on a guess, so that the lack of findings says less.
    partial: bool = True
