"""The webhook's share of the event loop, with clocks that the test moves."""

import asyncio

import pytest

from scheduler.config.load import parse_configuration
from scheduler.service.webhook.budget import ReviewBudget
from scheduler.service.webhook.emptiness import why_never
from scheduler.service.webhook.outcomes import NoOpinionError
from testkit import manifests as m
from testkit.engine import empty_cluster


class Rig:
    def __init__(self):
        self.now = self.cpu = 0.0
        clocks = {"clock": lambda: self.now, "cpu_clock": lambda: self.cpu}
        self.budget = ReviewBudget(concurrency=2, share=0.125, burst=1.0, **clocks)

    async def work(self, seconds):
        async with self.budget.working():
            self.cpu += seconds


def test_a_review_past_the_concurrency_does_not_wait_for_a_place():
    budget = Rig().budget
    for _ in range(2):
        with budget.slot(), budget.slot(), pytest.raises(NoOpinionError), budget.slot():
            pass


def test_reviews_stop_once_the_burst_is_spent_and_resume_as_time_passes():
    async def served(rig):
        results = await asyncio.gather(*(rig.work(0.25) for _ in range(10)), return_exceptions=True)
        return results.count(None)

    rig = Rig()
    assert asyncio.run(served(rig)) == 4
    with pytest.raises(NoOpinionError), rig.budget.slot():
        pass
    rig.now += 4
    assert asyncio.run(served(rig)) == 2
    rig.now += 1000
    assert asyncio.run(served(rig)) == 4


def test_other_tasks_get_turns_between_reviews():
    async def longest_wait(rig):
        reviews, longest = asyncio.gather(*(rig.work(0.002) for _ in range(100))), 0.0
        while not reviews.done():
            before = rig.cpu
            await asyncio.sleep(0)
            longest = max(longest, rig.cpu - before)
        return longest

    rig = Rig()
    assert asyncio.run(longest_wait(rig)) < 0.015
    assert rig.cpu == pytest.approx(0.2)


@pytest.mark.parametrize(("others", "finds_the_slip"), [(0, True), (200, False)])
def test_slips_are_not_sought_among_very_many_tolerations_and_taints(others, finds_the_slip):
    cluster = empty_cluster()
    for number in range(10):
        cluster.update(m.record(m.node(f"n{number}", taints=[m.taint("dedicated", str(number))])))
    tolerations = [*(m.toleration(f"k{n}") for n in range(others)), m.toleration("dedicated", "x")]
    pod = m.record(m.pod("p", tolerations=tolerations))

    why = why_never(parse_configuration().profiles[0], cluster, pod)

    assert "does not tolerate" in why
    assert ("its toleration for dedicated" in why) == finds_the_slip
