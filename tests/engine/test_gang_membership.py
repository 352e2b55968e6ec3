"""Who is in which gang, how many members it needs, and how many have done their part."""

import json
import math
from itertools import permutations
from random import Random

import msgspec
import pytest

from scheduler.engine.gangs.gang import Gang, timeout_of
from scheduler.model.kinds import MEMBER
from scheduler.plugins.registry import KINDS
from testkit import manifests as m
from testkit.engine import Rig
from testkit.gangs import gang, nodes, placed, reasons, victims
from testkit.leftovers import leftovers

WAITING = "WaitingForGang"
OLD = "pod-group.scheduling.sigs.k8s.io"
LWS = "leaderworkerset.sigs.k8s.io"
MARKS = {
    "KAI": {"annotations": {"pod-group-name": "g"}},
    OLD: {"labels": {OLD: "g"}},
}


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def job(name, size, minimum=3, *, born=0, ended=None, completions=None, **status):
    """A Job whose pods are in the gang `g`."""
    manifest = m.job(name, completions or size)
    manifest["metadata"] |= {"uid": name, "creationTimestamp": at(born)}
    manifest["spec"]["parallelism"] = size
    manifest["spec"]["template"]["metadata"]["labels"] = m.member_of("g", minimum)
    if ended:
        end = {"type": "Complete", "status": "True", "lastTransitionTime": at(ended)}
        status["conditions"] = [end]
    return manifest | {"status": status}


def pods_of(owner, count=None, **spec):
    template = owner["spec"]["template"]
    spec = {"cpu": "1", "restartPolicy": template["spec"].get("restartPolicy", "Always")} | spec
    labels, name = template["metadata"]["labels"], owner["metadata"]["name"]
    return [
        m.pod(f"{name}-{index}", labels=labels, metadata=m.owned_by(owner), **spec)
        for index in range(count or owner["spec"]["parallelism"])
    ]


def watch(rig, *manifests):
    """Like `Rig.update`, for the kinds that the scheduler watches."""
    rig.update(*(manifest for manifest in manifests if manifest["kind"] in KINDS))
    return rig


def finish(rig, pod, **status):
    """Tell the engine of a pod that has exited with 0, as the watch of members would."""
    metadata = pod["metadata"] | {"uid": "done-" + pod["metadata"]["name"]}
    stored = pod | {"metadata": metadata, "status": {"phase": "Succeeded", **status}}
    rig.engine.update(MEMBER.decode(json.dumps(stored).encode()).finished)


def owners(names):
    return sorted(name.rpartition("-")[0] for name in names)


def gangs_of(rig):
    """The names of the pods in each gang."""
    found = {}
    for pod in (*rig.engine.cluster.pods, *rig.engine.pending_pods()):
        if pod.spec.group:
            found.setdefault(pod.spec.group.key, set()).add(pod.name)
    return sorted(map(sorted, found.values()))


def one_member_a_node(*labels):
    return [m.pod(f"g-{i}", node=f"n{i}", cpu="4", labels=each) for i, each in enumerate(labels)]


URGENT = m.pod("urgent", cpu="4", priority=10)


@pytest.mark.parametrize("minimums", sorted(set(permutations([1, 3, 3]))))
def test_a_running_gang_is_held_to_its_strictest_label_in_any_order(minimums):
    members = one_member_a_node(*(m.member_of("g", minimum) for minimum in minimums))
    assert len(victims(Rig(*nodes(3), *members, URGENT))) == 3


def test_a_running_gang_can_spare_members_once_the_strictest_has_gone():
    *lenient, strict = one_member_a_node(*(m.member_of("g", minimum) for minimum in (1, 1, 3)))
    rig = Rig(*nodes(2), *lenient, strict)
    rig.delete(strict)
    rig.update(URGENT)
    assert len(victims(rig)) == 1


@pytest.mark.parametrize("pod_group", ["missing", "deleted", "unreadable"])
def test_a_running_gang_whose_pod_group_is_unknown_is_preempted_whole(pod_group):
    group = m.pod_group("g", 1, resources={"memory": "1GB"} if pod_group == "unreadable" else None)
    rig = Rig(*nodes(3), *one_member_a_node(*3 * [m.member_of("g")]))
    if pod_group != "missing":
        rig.update(group)
    if pod_group == "deleted":
        rig.delete(group)
    rig.update(URGENT)
    assert len(victims(rig)) == 3


def test_a_waiting_member_ranks_no_higher_than_the_placed_ones_that_its_gang_needs():
    labels = m.member_of("g", 2)
    worker = m.pod("worker", node="n0", cpu="4", labels=labels, priority=1)
    other = m.pod("other", node="n1", cpu="4", priority=5)
    rig = Rig(*nodes(2), worker, other, m.pod("launcher", cpu="1", labels=labels, priority=9))
    assert not victims(rig)


@pytest.mark.parametrize("progress", [{"succeeded": 1}, {"failedIndexes": "0"}])
def test_a_retry_starts_though_the_member_that_finished_has_been_deleted(progress):
    train = job("train", 3)
    rig = watch(Rig(*nodes(1)), train, *pods_of(train, 2)[1:], *pods_of(train, 1, node="n0"))
    assert reasons(rig) == {"train-1": WAITING}
    watch(rig, job("train", 3, **progress))
    assert list(placed(rig)) == ["train-1"]


def test_a_member_that_succeeded_counts_once_with_its_jobs_status():
    train = job("train", 3, succeeded=1)
    done, retry, _ = pods_of(train)
    rig = watch(Rig(*nodes(1)), train, retry)
    finish(rig, done)
    assert reasons(rig) == {"train-1": WAITING}


@pytest.mark.parametrize(("succeeded", "wave"), [(3, 3), (6, 2)])
def test_each_wave_of_a_job_starts_whole_and_the_last_may_be_short(succeeded, wave):
    train = job("train", 3, completions=8, succeeded=succeeded)
    rig = watch(Rig(*nodes(wave - 1)), train, *pods_of(train, wave, cpu="4"))
    for pod in pods_of(train, succeeded):
        finish(rig, pod)
    assert not placed(rig)
    rig.update(m.node("last"))
    assert len(placed(rig, after=1)) == wave


@pytest.mark.parametrize(("ended", "starts"), [(30, True), (5, False)], ids=["this run", "last"])
def test_a_launcher_that_has_finished_counts_for_the_workers_of_its_own_run(ended, starts):
    launcher, workers = job("launcher", 1, ended=ended, succeeded=1), job("workers", 2, born=10)
    assert bool(placed(watch(Rig(*nodes(1)), launcher, workers, *pods_of(workers)))) == starts


def test_an_earlier_launcher_does_not_stand_in_for_one_that_is_yet_to_run():
    old, new = job("old", 1, ended=30, succeeded=1), job("new", 1, born=10)
    workers = job("workers", 2, born=10)
    assert not placed(watch(Rig(*nodes(1)), old, new, workers, *pods_of(workers)))


@pytest.mark.parametrize("how", ["by itself", "restarts always", "deleted", "disrupted"])
def test_only_a_member_that_ended_by_itself_has_done_its_part(how):
    done, replacement = pods_of(job("train", 2, 2))
    disruption = [{"type": "DisruptionTarget", "status": "True"}]
    if how == "restarts always":
        done["spec"]["restartPolicy"] = "Always"
    if how == "deleted":
        done["metadata"]["deletionTimestamp"] = at(1)
    rig = Rig(*nodes(1), replacement)
    finish(rig, done, conditions=disruption if how == "disrupted" else [])
    assert bool(placed(rig)) == (how == "by itself")


def test_the_old_pair_of_labels_makes_a_gang():
    labels = {f"{OLD}/name": "g", f"{OLD}/min-available": "3"}
    rig = Rig(*nodes(2), *(m.pod(f"g-{i}", cpu="4", labels=labels) for i in range(3)))
    assert not placed(rig)
    rig.update(m.node("third"))
    assert len(placed(rig, after=1)) == 3


def test_a_bad_minimum_is_named_by_the_label_that_gives_it():
    rig = Rig(*nodes(1), m.pod("a", labels={f"{OLD}/name": "g", f"{OLD}/min-available": "x"}))
    assert rig.step() == [("a", f'gang g: the label {OLD}/min-available is "x", not a number.')]


@pytest.mark.parametrize("whose", MARKS)
def test_a_pod_with_another_schedulers_mark_waits_until_it_has_the_labels(whose):
    rig = Rig(*nodes(1), m.pod_group("g", 1), m.pod("a", metadata=MARKS[whose]))
    [mark] = rig.engine.step(math.inf)
    assert getattr(mark, "reason", None) == WAITING
    assert all(word in mark.message for word in (whose, m.GROUP, "berth/min-member"))
    labels = MARKS[whose].get("labels", {}) | m.member_of("g")
    rig.update(m.pod("a", metadata=MARKS[whose] | {"labels": labels}))
    assert list(placed(rig)) == ["a"]


def test_another_schedulers_mark_does_not_hold_up_a_gang_of_the_same_name():
    rig = Rig(*nodes(1), m.pod("a", metadata=MARKS["KAI"]), *gang("g", 2, 2))
    assert set(placed(rig)) == {"g-0", "g-1"}


def test_marks_on_running_pods_of_other_schedulers_make_no_gang():
    theirs = {"cpu": "4", "scheduler": "kai-scheduler", "metadata": MARKS["KAI"]}
    rig = Rig(*nodes(2), *(m.pod(f"v-{i}", node=f"n{i}", **theirs) for i in range(2)), URGENT)
    assert len(victims(rig)) == 1
    assert not rig.engine.cluster.groups.placed


def leader_worker_set(minimum, **spec):
    """Two groups of two, leaders first."""
    return [
        m.pod(
            f"group{group}-{worker}",
            cpu="4",
            labels=m.member_of("llm", minimum)
            | {f"{LWS}/name": "llm", f"{LWS}/group-index": group},
            metadata={"annotations": {f"{LWS}/size": "2"}},
            **spec,
        )
        for worker in "01"
        for group in "01"
    ]


@pytest.mark.parametrize("minimum", [2, 4], ids=["of a group", "of all groups"])
def test_each_group_of_a_leader_worker_set_starts_whole(minimum):
    assert owners(placed(Rig(*nodes(3), *leader_worker_set(minimum)))) == 2 * ["group0"]


def test_a_pod_group_gives_the_terms_of_every_group_of_a_leader_worker_set():
    rig = Rig(*nodes(4), *leader_worker_set(None))
    assert dict(rig.step())["group1-0"].startswith("gang llm (group 1 of llm): waiting for its")
    rig.update(m.pod_group("llm", 2))
    assert len(placed(rig)) == 4


@pytest.mark.parametrize("jobs_are_seen", ["first", "late", "never"])
def test_a_second_job_under_one_name_starts_whole(jobs_are_seen):
    first, second = job("first", 3), job("second", 3, born=1)
    rig = watch(Rig(*nodes(1)), *([] if jobs_are_seen == "never" else [first]), *pods_of(first))
    assert len(placed(rig)) == 3
    watch(rig, *([second] if jobs_are_seen == "first" else []))
    for pod in pods_of(second):
        rig.update(pod)
        assert jobs_are_seen == "never" or not placed(rig)
    watch(rig, *([second] if jobs_are_seen == "late" else []))
    assert not placed(rig, after=1)
    rig.update(m.node("more"))
    assert owners(placed(rig, after=1)) == 3 * ["second"]


def test_two_jobs_under_one_name_are_preempted_separately():
    jobs = job("first", 3), job("second", 3, born=1)
    running = [pod for each in jobs for pod in pods_of(each, cpu="4")]
    for index, pod in enumerate(running):
        pod["spec"]["nodeName"] = f"n{index}"
    gone = owners(victims(watch(Rig(*nodes(6)), *jobs, *running, URGENT)))
    assert gone in (3 * ["first"], 3 * ["second"])


@pytest.mark.parametrize("minimum", [4, 3], ids=["needed", "spare"])
def test_a_launcher_is_in_one_gang_with_its_workers(minimum):
    launcher, workers = job("launcher", 1, minimum), job("workers", 3, minimum)
    rig = watch(Rig(*nodes(1)), launcher, workers, *pods_of(launcher))
    assert not placed(rig)
    rig.update(*pods_of(workers))
    assert len(placed(rig)) == 4


def test_a_rollouts_new_replica_set_is_in_one_gang_with_the_old():
    old, new = (m.replica_set(name, 2, labels=m.member_of("g", 2)) for name in ("old", "new"))
    assert list(placed(Rig(*nodes(1), *pods_of(old, 2, node="n0"), *pods_of(new, 1)))) == ["new-0"]


@pytest.mark.parametrize("seed", range(30))
def test_who_is_with_whom_does_not_depend_on_what_was_seen_before_or_in_which_order(seed):
    random = Random(seed)
    sizes = {f"j{index}": random.randint(1, 4) for index in range(4)}
    jobs = [job(name, size, None, born=9 - int(name[1])) for name, size in sizes.items()]
    pods = [pod for each in jobs for pod in pods_of(each, node=random.choice([None, "n0"]))]
    objects = [m.pod_group("g", 3), *jobs, *pods]
    rig = Rig(*nodes(1))
    for _ in range(40):
        other = job(random.choice(["j0", "j1", "gone"]), random.randint(1, 4), None)
        noise = random.choice([m.pod_group("g", random.randint(1, 4)), other, *pods])
        if noise["kind"] in KINDS:
            random.choice([rig.update, rig.delete])(noise)
    watch(rig, *random.sample(objects, len(objects)))

    expected = {name: [f"{name}-{i}" for i in range(size)] for name, size in sizes.items()}
    rest = [pod for name in sizes if sizes[name] < 3 for pod in expected.pop(name)]
    oldest = max(expected, default="")
    expected[oldest] = sorted(expected.get(oldest, []) + rest)
    assert gangs_of(rig) == sorted(expected.values())

    rig.delete(*random.sample(objects, len(objects)), job("gone", 1), *nodes(1))
    assert not leftovers(rig)


def test_a_job_that_comes_or_goes_moves_no_other_jobs_pods():
    rig, jobs = Rig(), [job(f"j{index}", 3, born=index) for index in range(50)]
    groups = rig.engine.cluster.groups
    records = [m.record(manifest) for each in jobs for manifest in (each, *pods_of(each))]
    for exists in (True, False):
        assert sum(len(groups.resolve(record, exists=exists)) for record in records) == len(records)


def test_large_jobs_are_parted_a_little_at_a_time_while_other_pods_are_decided():
    first, second = job("first", 600, None), job("second", 600, None, born=1)
    members = *pods_of(first, node="n0", cpu="1m"), *pods_of(second, cpu="1m")
    rig = watch(Rig(*nodes(1, pods=1100)), first, second, *members)
    rig.step()
    rig.update(m.pod_group("g", 600), m.pod("other", namespace="other", priority=1))
    assert [bind.pod.name for bind in rig.engine.step(0)] == ["other"]
    assert 0 < min(map(len, gangs_of(rig))) <= 300
    assert not placed(rig) | placed(rig, after=1)
    assert list(map(len, gangs_of(rig))) == [600, 600]
    rig.update(m.node("more", pods=200))
    assert len(placed(rig, after=30)) == 600


def test_a_pod_group_can_only_shorten_the_timeout():
    args = Rig().configuration.profiles[0].gang_args
    short, long = (m.record(m.pod_group("g", 1, timeout=seconds)) for seconds in (5, 10**9))
    assert (timeout_of(short, args), timeout_of(long, args)) == (5, args.timeout)


@pytest.mark.parametrize(
    ("manifests", "limit"),
    [
        (gang("g", 1, 10_001), "berth/min-member is 10001; the limit is 10,000"),
        ([m.pod_group("g", 2**31 - 1), *gang("g", 1)], "2,147,483,647; the limit is 10,000"),
        (
            [m.pod_group("g", 1, resources={f"a.io/{n}": 1 for n in range(101)}), *gang("g", 1)],
            "101 entries; the limit is 100",
        ),
    ],
    ids=["label", "minMember", "minResources"],
)
def test_terms_past_a_limit_are_refused_with_a_message_that_names_it(manifests, limit):
    [(_, message)] = Rig(*nodes(1), *manifests).step()
    assert message.endswith(f"{limit}.")


def test_a_job_with_many_failed_indexes_is_a_small_record():
    indexes = ",".join(f"{n}-{n + 2}" for n in range(0, 40_000, 4))
    train = job("train", 40_000, 10_000, failedIndexes=f"{indexes},40001")
    rig = watch(Rig(), train)
    assert (
        Gang.of(rig.engine.framework_for, [m.record(*pods_of(train, 1))]).placed_or_done == 30_001
    )
    assert len(msgspec.json.encode(m.record(train))) < 200


def test_a_second_job_starts_whole_though_jobs_cannot_be_read():
    def member(job, index, **spec):
        owner = m.owned_by(m.job(job))
        return m.pod(f"{job}-{index}", labels=m.member_of("g", 2), metadata=owner, cpu="4", **spec)

    rig = Rig(*nodes(3), *(member("x", index, node=f"n{index}") for index in range(2)))
    for index in range(2):
        rig.update(member("y", index))
        assert not placed(rig, after=0.1)
    assert not placed(rig, after=10)
