"""An engine's decisions as they are made, which may be some time before their Bindings."""

from typing import NamedTuple

from scheduler.model.pod import Pod


class Assumed(NamedTuple):
    pod: Pod
    node_name: str


class Forgotten(NamedTuple):
    uid: str


def show_decisions(engine):
    """Put an `Assumed` or a `Forgotten` among the engine's instructions for each from now on."""
    cache = engine.cache
    assume, requeue = cache.assume, cache.requeue

    def assuming(info, node_name, *rest):
        cache.outbox.append(Assumed(info.pod, node_name))
        assume(info, node_name, *rest)

    def requeuing(uid, *rest):
        cache.outbox.append(Forgotten(uid))
        requeue(uid, *rest)

    cache.assume, cache.requeue = assuming, requeuing


def forgotten(engine):
    """Return the UIDs of the assumed pods that events have cost their node since the last step."""
    outbox = engine.cache.outbox
    uids = [each.uid for each in outbox if isinstance(each, Forgotten)]
    outbox[:] = [each for each in outbox if not isinstance(each, Forgotten)]
    return uids
