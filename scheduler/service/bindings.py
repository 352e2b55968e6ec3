"""Carries out the engine's instructions to bind pods, and tells it how they ended."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, PreBind, Unreserve
from scheduler.framework.reserve import Patch
from scheduler.kube.watch.reflector import Reflector
from scheduler.kube.writes.binding import BindRequest, Bound, Gone, Outcome, Refused
from scheduler.kube.writes.writer import Writer
from scheduler.model.features import NOMINATED_NODE_NAME_FOR_EXPECTATION
from scheduler.model.pod import Pod
from scheduler.service.metrics import Metrics

logger = logging.getLogger(__name__)


@dataclass
class Bindings:
    """Sends Bindings, and the patches that must come before them."""

    #: None in a dry run.
    writer: Writer | None
    metrics: Metrics
    engine: Engine
    pods: Reflector[Pod]
    #: Called when the engine may have something new to decide.
    wake: Callable[[], None]

    def bind(self, binds: Sequence[Bind]) -> None:
        """Send the Bindings of one pod, or of a gang's members together."""
        if self.writer:
            requests = (BindRequest(b.pod, b.node_name, partial(self._ended, b)) for b in binds)
            self.writer.bind(*requests, check_room=partial(self._check_room, binds))
            return
        # The pods stay assumed, so later decisions are what they would have been.
        for bind in binds:
            pod, node = bind.pod, bind.node_name
            logger.info("Would bind %s to %s", pod, node, extra={"pod": pod, "node": node})
            self.engine.bound(pod.uid, node)
            self.metrics.binding_ended(bind, succeeded=True)

    def pre_bind(self, order: PreBind) -> None:
        """Send the patches that a pod's Binding waits for."""
        pod, node = order.then.pod, order.then.node_name
        verb, fields = "Asking" if self.writer else "Would ask", {"pod": pod, "node": node}
        for patch in order.patches:
            logger.info("%s for %s, to run %s on %s", verb, patch.summary, pod, node, extra=fields)
            self._send(patch, pod)
        if not self.writer:
            # No controller will act on the patches, so go on as if one had.
            self.engine.bound(pod.uid, node)
            self.bind([order.then])
        elif order.notice is not None:
            nominate = self.engine.cluster.features.enabled(NOMINATED_NODE_NAME_FOR_EXPECTATION)
            self.writer.mark_waiting(pod, node, order.notice, nominate=nominate)

    def unreserve(self, order: Unreserve) -> None:
        """Send the patches that give back what a pod without a node has."""
        pod, verb = order.pod, "Asking" if self.writer else "Would ask"
        for patch in order.patches:
            logger.info(
                "%s for %s, since %s has no node", verb, patch.summary, pod, extra={"pod": pod}
            )
            self._send(patch, pod)

    def _send(self, patch: Patch, pod: Pod) -> None:
        if self.writer:
            self.writer.patches.write(patch, pod.namespace, partial(self._refused, patch))

    async def _check_room(self, binds: Sequence[Bind]) -> float:
        # The other scheduler's Binding may be among the events that are yet to be read.
        if any(self.engine.is_contended(bind.pod.uid) for bind in binds):
            await self.pods.catch_up()
        return max(self.engine.binding_delay(bind.pod.uid) for bind in binds)

    def _ended(self, bind: Bind, outcome: Outcome) -> None:
        pod = bind.pod
        match outcome:
            case Bound(node):
                self.engine.bound(pod.uid, node)
                verb = "Bound" if node == bind.node_name else "Someone else bound"
                logger.info("%s %s to %s", verb, pod, node, extra={"pod": pod, "node": node})
            case Refused(message):
                self.engine.bind_failed(pod.uid, f"Binding rejected: {message}")
            case Gone():
                # The watch brings the same news to the engine, which then frees the room.
                logger.info("Pod %s went before it was bound", pod, extra={"pod": pod})
        self.metrics.binding_ended(bind, succeeded=outcome == Bound(bind.node_name))
        self.wake()

    def _refused(self, patch: Patch, message: str) -> None:
        logger.warning("Cannot write to %s: %s", patch.record, message)
        self.engine.patch_refused(patch, message)
        self.wake()
