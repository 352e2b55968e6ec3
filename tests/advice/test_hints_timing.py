"""When failures are written, and when their hints are worked out."""

import logging

import pytest
from msgspec.structs import replace

from scheduler.engine.instructions import SCHEDULER_ERROR, UNSCHEDULABLE, MarkUnschedulable
from scheduler.model.wire import PodCondition
from scheduler.service.hint_queue import HintQueue
from testkit import manifests as m


class Desk:
    """`HintQueue` on a clock that only hints and the test move."""

    def __init__(self, cost=0.001):
        self.now, self.cost, self.answer = 0.0, cost, "advice"
        self.asked, self.written = [], []
        self.queue = HintQueue(self.find, self.write, lambda: self.now)

    def find(self, pod):
        self.now += self.cost
        self.asked.append(pod.name)
        if pod.name == "cursed":
            raise ZeroDivisionError
        return self.answer

    def write(self, failure, hint):
        self.written.append((failure.pod.name, failure.message, hint))

    def add(self, *failures):
        for each in failures:
            self.queue.add(each)

    def idle(self):
        while self.queue.work(busy=False) is not None:
            pass

    def busy(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self.queue.work(busy=True)
            self.now += 0.005


def failure(name, message="full", cpu=1, reason=UNSCHEDULABLE, **fields):
    return MarkUnschedulable(m.record(m.pod(name, cpu=cpu)), reason, message, **fields)


def distinct(count):
    return [failure(f"p{n}", cpu=n + 1) for n in range(count)]


def test_replicas_share_a_hint_and_each_is_written_once():
    desk = Desk()
    desk.add(failure("a"), failure("b"))
    desk.queue.cluster_changed()
    desk.idle()
    desk.add(failure("c"))
    desk.idle()
    assert desk.asked == ["a"]
    assert desk.written == [(name, "full", "advice") for name in "abc"]


def test_a_hint_is_not_used_for_an_attempt_after_the_cluster_changed():
    desk = Desk()
    desk.add(failure("a"))
    desk.idle()
    desk.queue.cluster_changed()
    desk.answer = "newer"
    desk.add(failure("b"))
    desk.idle()
    assert desk.written[-1] == ("b", "full", "newer")


def test_a_turn_is_short():
    desk = Desk()
    desk.add(*distinct(100))
    assert desk.queue.work(busy=False) == 0
    assert len(desk.asked) == 2


def test_while_berth_is_busy_hints_get_little_time_and_conditions_do_not_wait_for_them():
    desk = Desk()
    desk.add(*distinct(500))
    desk.busy(3.1)
    assert 0 < len(desk.asked) * desk.cost < 0.025 * desk.now
    assert len({name for name, _, _ in desk.written}) == 500
    assert ("p499", "full", "") in desk.written
    desk.idle()
    assert {name: hint for name, _, hint in desk.written} == {f"p{n}": "advice" for n in range(500)}


def test_a_retry_that_cannot_wait_keeps_the_hint_that_the_pod_has():
    desk = Desk(cost=1)
    stored = PodCondition(type="PodScheduled", status="False", message="full. Hint: advice")
    again = failure("again", cpu=7)
    again = MarkUnschedulable(replace(again.pod, scheduled_condition=stored), UNSCHEDULABLE, "full")
    desk.add(failure("slow"), again)
    desk.busy(4)
    assert desk.asked == ["slow"]
    assert desk.written[1:] == [("again", "full", "advice")]
    desk.idle()
    assert desk.asked == ["slow", "again"]
    assert len(desk.written) == 2


@pytest.mark.parametrize("fields", [{"nominated_node": "n"}, {"reason": SCHEDULER_ERROR}])
def test_a_nomination_or_an_error_goes_at_once_and_nothing_older_follows(fields):
    desk = Desk()
    desk.add(failure("a", "older"), failure("a", "newer", **fields))
    assert desk.written == [("a", "newer", "")]
    desk.idle()
    assert len(desk.written) == 1


def test_nothing_is_written_about_a_pod_that_has_found_a_node():
    desk = Desk(cost=1)
    late, held = failure("late", cpu=2), failure("held", cpu=3)
    desk.add(failure("slow"), late)
    desk.busy(4)
    desk.add(held)
    desk.queue.withdraw(late.pod)
    desk.queue.withdraw(held.pod)
    desk.idle()
    assert desk.written == [("slow", "full", "advice"), ("late", "full", "")]


def test_a_fault_loses_only_the_hint(caplog):
    desk = Desk()
    desk.add(failure("cursed"), failure("next", cpu=2))
    desk.idle()
    assert desk.written == [("cursed", "full", ""), ("next", "full", "advice")]
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


def test_a_pod_that_a_reservation_holds_back_gets_no_hint():
    desk, message = Desk(), "full. reservation: kept for a gang."
    desk.add(failure("a", message))
    assert desk.written == [("a", message, "")]


def test_during_a_gangs_decision_failures_go_out_but_no_hint_is_asked_for():
    desk = Desk()
    desk.add(failure("a"))
    desk.now += 4
    desk.queue.work(busy=True, may_find=False)
    assert (desk.asked, desk.written) == ([], [("a", "full", "")])
