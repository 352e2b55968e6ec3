"""What GangReporter makes of the watches' news."""

import asyncio
import json

import pytest

from scheduler.config.load import parse_configuration
from scheduler.model.group_apis import GROUP_APIS
from scheduler.model.group_status.members import Member
from scheduler.model.group_status.stored import Observation
from scheduler.service import gang_reports
from scheduler.service.gang_reports import GangReporter
from scheduler.service.gang_watch import GangWatch
from scheduler.state.gang_keys import GangKeys
from testkit import conventions as c
from testkit import manifests as m
from testkit.gangs import key_of

KEY = key_of("g")


class Writes:
    """Notes the events and the last status that it is asked for."""

    def __init__(self):
        self.groups, self.events, self.status = self, [], None

    def write(self, group, status):
        self.status = status

    def withdraw(self, key):
        pass

    def record_group_event(self, group, reporter, reason, note):
        self.events.append(reason)


class Reporting:
    def __init__(self, *manifests):
        self.watch = GangWatch(None, lambda _: None, lambda _: None, GangKeys())
        self.writes = Writes()
        profiles = parse_configuration().profiles
        self.reports = GangReporter(self.watch, self.writes, profiles, lambda _: True, lambda: True)
        self.watch.members.resource_version = self.watch.old_members.resource_version = "1"
        self.update(*manifests)

    def update(self, *manifests):
        for manifest in manifests:
            is_pod = manifest["kind"] == "Pod"
            reflector = self.watch.members if is_pod else self.watch.groups[KEY.api]
            manifest["metadata"]["uid"] = manifest["metadata"]["name"]
            reflector.on_update(reflector.kind.decode(json.dumps(manifest).encode()))

    def take_a_turn(self):
        """Run until the first pause."""

        async def turn():
            task = asyncio.create_task(self.reports.run())
            await asyncio.sleep(0)
            task.cancel()

        asyncio.run(turn())


@pytest.fixture(autouse=True)
def whole_rounds(monkeypatch):
    monkeypatch.setattr(gang_reports, "TIME_SLICE", 60.0)


def test_a_minimum_of_zero_counts_as_one_as_it_does_in_the_engine():
    labels = m.member_of("g", "0")
    rig = Reporting(m.pod("placed", node="n", labels=labels), m.pod("spare", labels=labels))
    rig.take_a_turn()
    status = rig.reports.statuses[KEY]
    assert (status.needed, status.incomplete, status.partly_bound_since) == (1, False, None)


def test_a_gang_that_was_whole_at_the_start_is_no_news_even_if_a_list_delays_the_first_look():
    rig = Reporting(m.pod_group("g", 1), m.pod("old", node="n", labels=m.member_of("g")))
    rig.watch.members.resource_version = ""
    rig.take_a_turn()
    assert not rig.reports.statuses
    rig.watch.members.resource_version = "2"
    rig.take_a_turn()
    assert (rig.reports.statuses[KEY].placed, rig.writes.events) == (1, [])

    rig.update(m.pod_group("h", 1), m.pod("new", node="n", labels=m.member_of("h")))
    rig.take_a_turn()
    assert rig.writes.events == ["Scheduled"]


def test_a_round_stops_when_a_list_begins(monkeypatch):
    monkeypatch.setattr(gang_reports, "TIME_SLICE", -1.0)
    rig = Reporting(*(m.pod(name, labels=m.member_of(name, 2)) for name in "gh"))

    async def relist_after_one_gang():
        task = asyncio.create_task(rig.reports.run())
        await asyncio.sleep(0)
        rig.watch.members.resource_version = ""
        await asyncio.sleep(0)
        task.cancel()

    asyncio.run(relist_after_one_gang())
    assert (list(rig.reports.statuses), list(rig.watch.changed)) == ([KEY], [key_of("h")])


def test_each_group_of_a_leader_worker_set_is_partly_bound_by_itself():
    def member(group, name, **spec):
        labels = m.member_of("g", 2) | {"leaderworkerset.sigs.k8s.io/group-index": group}
        return m.pod(f"{name}-{group}", labels=labels, **spec)

    rig = Reporting(*(member(g, "leader", node="n") for g in "01"))
    rig.update(*(member(group, "worker") for group in "01"))
    rig.take_a_turn()
    statuses = rig.reports.statuses.values()
    assert [(each.placed, bool(each.partly_bound_since)) for each in statuses] == 2 * [(1, True)]


def in_phases(*phases, **spec):
    """A phase that ends in `!` is that of a pod which is being deleted."""
    return [
        m.pod(
            f"p{index}",
            labels=m.member_of("g"),
            metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"} if "!" in phase else None,
            status={"phase": phase.rstrip("!")},
            **spec,
        )
        for index, phase in enumerate(phases)
    ]


@pytest.mark.parametrize(
    ("stored", "pods", "phase"),
    [
        ("Running", in_phases("Running", "Failed!"), "Pending"),
        ("Running", in_phases("Running", "Failed"), "Failed"),
        ("Failed", in_phases("Running", "Failed", "Pending"), "Scheduling"),
        ("Failed", in_phases("Running", "Failed", "Running"), "Running"),
        ("Failed", in_phases("Succeeded", "Failed", "Succeeded"), "Finished"),
        ("Finished", in_phases("Succeeded"), "Finished"),
        ("Finished", in_phases("Pending", "Pending"), "Scheduling"),
        (
            "Running",
            in_phases("Succeeded", "Succeeded", "Running", "Pending", restartPolicy="Always"),
            "Scheduling",
        ),
    ],
    ids=[
        "a member is deleted",
        "a member fails",
        "it is replaced",
        "the replacement runs",
        "the replacement succeeds",
        "finished pods are collected",
        "another run begins",
        "servers were stopped",
    ],
)
def test_a_groups_phase_follows_its_pods(stored, pods, phase):
    rig = Reporting(m.pod_group("g", 2) | {"status": {"phase": stored}}, *pods)
    rig.take_a_turn()
    running = sum(pod["status"]["phase"] == "Running" for pod in pods)
    assert (rig.writes.status.phase, rig.writes.status.running) == (phase, running)


RUNS = m.pod("runs", node="n", status={"phase": "Running"})
UNTRIED = m.pod("untried")
NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
REFUSED = m.pod("refused", status={"conditions": [NO_ROOM]})


@pytest.mark.parametrize(
    ("stored", "pods", "phase"),
    [
        ({"phase": "Inqueue"}, [RUNS, REFUSED], "Inqueue"),
        ({"phase": "Running"}, [RUNS, UNTRIED], "Running"),
        ({"phase": "Running"}, [RUNS, REFUSED], "Unknown"),
        ({"phase": "Running"}, [REFUSED], "Inqueue"),
        ({"phase": "Running"}, [], "Inqueue"),
        ({"phase": "Completed"}, [], "Completed"),
        ({"phase": "Completed"}, [UNTRIED], "Inqueue"),
        ({"phase": ["Completed"]}, [], "Inqueue"),
    ],
    ids=[
        "the last Binding is on its way",
        "a replacement has just come",
        "it finds no room",
        "all members are replaced",
        "all are deleted",
        "finished pods are collected",
        "another run begins",
        "the status is unreadable",
    ],
)
def test_the_phase_of_a_short_gang_in_volcanos_words(stored, pods, phase):
    api = GROUP_APIS["scheduling.volcano.sh"]
    group = api.kind.decode(json.dumps(c.volcano_group("g", 2) | {"status": stored}).encode())
    members = [Member.of(m.record(c.in_volcano_group(pod, "g"))) for pod in pods]
    assert api.status_of(group, Observation(members, 0, whole=False, now=0.0)).phase == phase
