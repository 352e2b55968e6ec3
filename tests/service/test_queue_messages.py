"""How often the messages of a team's backlog are rewritten."""

from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from scheduler.diagnosis.hints import with_hint
from scheduler.engine.instructions import UNSCHEDULABLE, WAITING_FOR_QUOTA, MarkUnschedulable
from scheduler.model.wire import PodCondition
from scheduler.service.hint_queue import HintQueue
from scheduler.service.queues.messages import HOLD, RATE, FigurePacer
from testkit import manifests as m
from testkit.queues import Shared, gpu_nodes, queue

POD = m.record(m.pod("p"))


def failure(used=8, nodes=2, ending=""):
    message = (
        f"0/{nodes} nodes are available: {nodes} Insufficient cpu. queue: 1st uses {used} of its "
        f"guaranteed 8 cpu, and this pod needs 1, so it can only borrow idle room.{ending}"
    )
    return MarkUnschedulable(POD, UNSCHEDULABLE, message)


class Paced(Shared):
    """Its `told` has what each pod's condition says, and `writes` how often that has changed."""

    def __init__(self, *manifests):
        self.told, self.writes = {}, Counter()
        self.pacer = FigurePacer(self._report, lambda: self.rig.now)
        super().__init__(*manifests)

    def _report(self, mark):
        self.writes[mark.pod.name] += self.told.get(mark.pod.name) != (mark.reason, mark.message)
        self.told[mark.pod.name] = mark.reason, mark.message

    def carry_out(self, instruction):
        super().carry_out(instruction)
        if isinstance(instruction, MarkUnschedulable):
            self.pacer.add(instruction)

    def wait(self):
        """Let time pass until no message is held, and return how much."""
        began = self.rig.now
        while (due := self.pacer.work()) is not None:
            self.rig.now += due
        return self.rig.now - began


@pytest.mark.parametrize(
    ("terms", "reason"), [({"guaranteed": 1}, UNSCHEDULABLE), ({"limit": 8}, WAITING_FOR_QUOTA)]
)
def test_a_backlog_is_not_rewritten_at_each_binding_and_ends_up_right(terms, reason):
    shared = Paced(*gpu_nodes(1), queue("a", **terms))
    backlog = shared.create("a", 100, gpu=9)
    shared.decide()
    assert shared.reasons() == {reason: 100}
    for _ in range(5):
        shared.submit("a")
        shared.engine.retry_all()
        shared.rig.now += 10
        shared.decide()
    assert all("uses 5 " in shared.marks[name].message for name in backlog)
    assert shared.writes.total() == 100

    shared.pacer.work()
    assert 100 < shared.writes.total() <= 100 + RATE + 1
    assert shared.wait() <= 100 / RATE
    assert shared.told == {name: (reason, shared.marks[name].message) for name in backlog}
    assert shared.writes.total() == 200


@pytest.mark.parametrize(
    "new",
    [
        replace(failure(9), reason=WAITING_FOR_QUOTA),
        replace(failure(9), nominated_node="n"),
        replace(failure(9), pod=structs.replace(POD, generation=7)),
        replace(failure(), message="Binding rejected: no"),
        failure(9, nodes=3),
        failure(9, ending=" reservation: holding 2 nodes."),
        failure(),
    ],
)
def test_any_other_change_goes_out_at_once_and_no_older_message_follows(new):
    told = []
    pacer = FigurePacer(told.append, lambda: 0.0)
    for each in (failure(), failure(10), new):
        pacer.add(each)
    assert (told, pacer.work()) == ([failure(), failure(), new], None)


@pytest.mark.parametrize("end", [FigurePacer.clear, lambda pacer: pacer.withdraw(POD)])
def test_a_held_message_is_dropped_with_its_pod_or_the_lease(end):
    pacer = FigurePacer([].append, lambda: 0.0)
    pacer.add(failure())
    pacer.add(failure(9))
    assert pacer.work() == HOLD
    end(pacer)
    assert pacer.work() is None


def test_a_gang_that_is_named_queue_is_not_held():
    told = []
    pacer = FigurePacer(told.append, lambda: 0.0)
    marks = [replace(failure(), message=f"gang queue: {n} of 4 members fit.") for n in (1, 2)]
    for each in marks:
        pacer.add(each)
    assert told == marks


def test_a_hint_stays_while_the_figures_change():
    now, hints = [0.0], []
    late = HintQueue(str, lambda _, hint: hints.append(hint), lambda: now[0])
    stored = PodCondition("PodScheduled", "False", message=with_hint(failure().message, "advice"))
    late.add(replace(failure(9), pod=structs.replace(POD, scheduled_condition=stored)))
    now[0] = 60
    late.work(busy=True, may_find=False)
    assert hints == ["advice"]
