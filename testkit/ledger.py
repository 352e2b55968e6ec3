"""An engine's decisions as they are made, which may be some time before their Bindings."""

from typing import NamedTuple

from scheduler.model.pod import Pod


class Assumed(NamedTuple):
    pod: Pod
    node_name: str


class TakenBack(NamedTuple):
    uid: str


def show_decisions(engine):
    """From now on, `Assumed` and `TakenBack` come among its instructions."""
    ledger = engine.cache
    assume, requeue = ledger.assume, ledger._requeue

    def assuming(waiting, node_name, *rest):
        ledger.outbox.append(Assumed(waiting.pod, node_name))
        assume(waiting, node_name, *rest)

    def requeuing(uid, *rest):
        ledger.outbox.append(TakenBack(uid))
        requeue(uid, *rest)

    ledger.assume, ledger._requeue = assuming, requeuing


def taken_back(engine):
    """The UIDs of the pods that facts have cost their place since the last step."""
    outbox = engine.cache.outbox
    uids = [each.uid for each in outbox if isinstance(each, TakenBack)]
    outbox[:] = [each for each in outbox if not isinstance(each, TakenBack)]
    return uids
