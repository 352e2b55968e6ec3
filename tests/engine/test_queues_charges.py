"""What a team is charged, and which of its jobs its guarantee covers."""

import pytest

from scheduler.plugins.quota.problems import problems_of
from scheduler.plugins.quota.report import report_on
from scheduler.plugins.quota.table import QueueTable
from testkit import conventions as c
from testkit import devices as d
from testkit import manifests as m
from testkit.device_rig import DeviceRig
from testkit.engine import Rig
from testkit.queues import Shared, gpu_nodes, queue, quota

X, Y = {"pool": "x"}, {"pool": "y"}
POOLS = [*gpu_nodes(1, "x", labels=X), *gpu_nodes(1, "y", labels=Y)]
BY_CLASS = f"deviceclass.resource.kubernetes.io/{d.DRIVER}"


def report(shared, name="a"):
    table = shared.engine.cluster.table(QueueTable)
    return report_on(table.teams[name], table)


def jobs(shared):
    found = report(shared)
    return found.covered, found.borrowing, found.waiting.jobs


@pytest.mark.parametrize(
    ("namespace", "team"),
    [("a", "older"), ("b", "younger"), ("other", "rest"), ("kube-system", "")],
)
def test_the_oldest_queue_wins_a_namespace_and_a_star_takes_the_unnamed(namespace, team):
    rig = Rig(
        queue("younger", namespaces=["a", "b"], created=3),
        queue("older", namespaces=["a"], created=2),
        queue("rest", namespaces=["*"], created=1),
    )
    assert rig.engine.cluster.team_of(m.record(m.pod("p", namespace=namespace))) == team


def test_a_job_that_does_not_fit_whole_borrows_and_a_later_one_may_be_covered():
    shared = Shared(*gpu_nodes(), queue("a", 8))
    for gpus in (6, 4, 2, None):
        shared.submit("a", gpu=gpus)
    assert jobs(shared) == (2, 2, 0)
    assert report(shared).borrowed[0, m.GPU] == 4


def test_a_higher_priority_is_covered_first_and_other_schedulers_pods_before_that():
    shared = Shared(*gpu_nodes(), queue("a", 4), queue("b", 12))
    low, high = shared.submit("a", gpu=2), shared.submit("a", gpu=2, priority=5)
    shared.create("a", gpu=2, node="n0", scheduler="default-scheduler")
    shared.create("b", 12)
    assert shared.settle().victims == low
    assert None not in shared.nodes_of(high)


def test_another_schedulers_pod_is_never_reclaimed():
    shared = Shared(*gpu_nodes(1), queue("a"), queue("b", 8))
    shared.create("a", gpu=8, node="n0", scheduler="default-scheduler")
    shared.create("b")
    assert not shared.settle(3600).victims


def test_a_gangs_spare_members_borrow_one_by_one():
    shared = Shared(*gpu_nodes(), queue("a", 8), queue("b", 16))
    shared.submit("a", 12, gang=6)
    assert jobs(shared) == (3, 4, 0)
    shared.create("b", 16)
    assert shared.settle().running() == {"a": 8, "b": 8}


def test_a_driver_is_covered_with_the_workers_that_need_it():
    shared = Shared(*gpu_nodes(1), queue("a", 4), queue("b", 8))
    member = m.member_of("ray", 1)
    shared.submit("a", gpu=None, cpu="32", labels=member)
    shared.submit("a", 4, labels=member)
    shared.create("b", cpu="40")
    assert not shared.settle().victims


def test_a_guarantee_of_cpu_elsewhere_covers_no_devices_there():
    quotas = [quota(8, nodes=X), quota({"cpu": 100})]
    shared = Shared(*POOLS, queue("a", quotas=quotas), queue("b", quotas=[quota(8, nodes=Y)]))
    borrower = shared.submit("a", gpu=8, cpu="1", nodeSelector=Y)
    shared.create("b", nodeSelector=Y)
    assert shared.settle().victims == borrower


def test_a_pod_goes_where_it_is_covered():
    shared = Shared(*POOLS, queue("a", quotas=[quota(8, nodes=Y)]))
    shared.create("none", gpu=4, node="x0")  # Packing alone would fill this node.
    assert shared.nodes_of(shared.submit("a", 8)) == {"y0"}
    assert shared.nodes_of(shared.submit("a")) == {"x0"}


def test_a_terminating_pod_is_charged_to_the_limit_and_nobody_is_evicted_for_it():
    shared = Shared(*gpu_nodes(), queue("a", 8, 8))
    going = {"deletionTimestamp": "2027-01-15T08:05:00Z"}
    (old,) = shared.create("a", gpu=4, node="n0", metadata=going, priority=9)
    shared.submit("a", gpu=4)
    new = shared.submit("a", gpu=4, priority=9)
    assert (shared.reasons(), report(shared).used[0, m.GPU]) == ({"WaitingForQuota": 1}, 4)
    shared.finish(old)
    assert None not in shared.decide().nodes_of(new)
    assert not shared.victims


def test_a_node_takes_its_pods_charges_to_its_new_pool():
    shared = Shared(*POOLS, queue("a", quotas=[quota(limit=4, nodes=X)]))
    shared.submit("a", 4, nodeSelector=X)
    waiting = shared.submit("a", nodeSelector={m.HOSTNAME: "x0"})
    assert shared.reasons() == {"WaitingForQuota": 1}
    shared.apply(*gpu_nodes(1, "x", labels=Y))
    assert shared.decide().nodes_of(waiting) == {"x0"}
    assert report(shared).used[1, m.GPU] == 5


def with_devices(*manifests, extended=m.GPU):
    return DeviceRig(m.node("n0"), d.gpu_slice("n0"), d.device_class(extended=extended), *manifests)


def claiming(name, namespace, *requests):
    return d.claim(name, *requests, namespace=namespace), d.pod(name, name, namespace=namespace)


def placed(rig):
    return {pod["metadata"]["name"] for pod in rig.settle().all("Pod") if "nodeName" in pod["spec"]}


@pytest.mark.parametrize(
    ("extended", "name"), [(m.GPU, m.GPU), (m.GPU, BY_CLASS), (None, BY_CLASS)]
)
def test_claims_and_requests_for_a_class_share_one_limit(extended, name):
    rig = with_devices(queue("a", limit={name: 3}), extended=extended)
    rig.put(*claiming("claims", "a", d.request(count=2)))
    rig.settle().put(*(m.pod(each, namespace="a", requests={BY_CLASS: 1}) for each in "pq"))
    assert placed(rig) == {"claims", "p"}
    assert rig.why("q")[0] == "WaitingForQuota"


def test_a_shared_claim_is_charged_once():
    rig = with_devices(queue("a", limit=2), d.claim("c", d.request(count=2), namespace="a"))
    rig.put(*(d.pod(name, "c", namespace="a") for name in "pqr"))
    assert placed(rig) == set("pqr")


def test_a_request_for_all_devices_cannot_pass_a_limit():
    rig = with_devices(queue("a", limit=7), *claiming("all", "a", d.request(count="All")))
    assert not placed(rig)
    rig.put(queue("a", limit=8))
    assert placed(rig) == {"all"}


def test_an_init_container_that_gets_devices_of_its_own_is_charged_for_them():
    containers = [m.container(name, gpu=2) for name in "xy"]
    pod = m.pod("p", namespace="a", containers=containers, initContainers=[m.container("i", gpu=4)])
    rig = with_devices(queue("a", limit=7), pod)
    assert not placed(rig)
    assert rig.why("p")[1].endswith("this pod needs 8.")


def test_all_users_of_a_shared_claim_go_to_get_a_pod_under_the_limit():
    rig = with_devices(queue("a", limit=4), d.claim("c", d.request(count=4), namespace="a"))
    rig.put(*(d.pod(name, "c", namespace="a") for name in "pqr"))
    rig.settle().put(m.pod("urgent", namespace="a", gpu=1, priority=9))
    assert placed(rig) == {"urgent"}


def test_waiting_pods_that_share_a_claim_are_under_the_limit_together():
    claim = d.claim("c", d.request(count=9), namespace="a")
    rig = with_devices(queue("a", limit=9), claim, *(d.pod(n, "c", namespace="a") for n in "pq"))
    assert {rig.settle().why(name)[0] for name in "pq"} == {"Unschedulable"}


def test_min_resources_count_towards_the_figures_that_a_gang_is_told():
    shared = Shared(*gpu_nodes(1), queue("a", 8, 8))
    shared.apply(m.pod_group("g", 1, resources={m.GPU: 16}, namespace="a"))
    (driver,) = shared.submit("a", labels=m.member_of("g"))
    assert shared.marks[driver].reason == "WaitingForQuota"
    assert shared.marks[driver].message.endswith("and this gang needs 16.")
    assert not report(shared).entitled.jobs


def test_claimed_devices_are_reclaimed():
    rig = with_devices(queue("a", 4), queue("b", 4))
    for name in ("a0", "a1"):
        rig.settle().put(*claiming(name, "a", d.request(count=4)))
    rig.settle().put(*claiming("b0", "b", d.request(count=2)))
    assert placed(rig) == {"a0", "b0"}


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"namespaces": ["b"]}, "NamespaceTaken", "the older Queue b keeps b"),
        ({"quotas": [quota(1), quota(1, nodes=X)]}, "QuotaNeverApplies", "spec.quotas[1] never"),
        ({"quotas": [quota(1, nodes={"a b": "c"})]}, "QuotaNeverApplies", "no node can have"),
        ({"guaranteed": {f"requests.{m.GPU}": 1}}, "NoSuchResource", f'"{m.GPU}"?'),
        ({"guaranteed": {"nvidia.com/gpus": 1}}, "NoSuchResource", f'"{m.GPU}"?'),
        ({"limit": {"nvidia.com/gpu.shared": 1}}, "ResourceNotOffered", "on none of its nodes"),
        ({"guaranteed": 9, "limit": 4}, "GuaranteeAboveLimit", "cut to its limit of 4"),
        ({"guaranteed": 17}, "GuaranteeAboveNodes", "is 17, and its nodes have 16"),
        ({"quotas": [quota(1, nodes={"pool": "z"})]}, "NoNodes", "selects no node"),
        ({"guaranteed": {"cpu": "lots"}}, "Unreadable", "'lots' is not a quantity"),
    ],
)
def test_a_queue_that_makes_no_sense_says_why_and_harms_no_other_team(spec, reason, words):
    shared = Shared(*POOLS, queue("b", 8, created=1), queue("a", created=2, **spec))
    table = shared.engine.cluster.table(QueueTable)
    (problem,) = problems_of(table.teams["a"], table)
    assert problem.reason == reason
    assert words in problem.message
    shared.submit("b", 16)
    assert shared.running() == {"b": 16}
    assert not list(problems_of(table.teams["b"], table))


@pytest.mark.parametrize("order", [1, -1])
def test_what_a_gang_with_tasks_needs_does_not_depend_on_the_order_of_the_list(order):
    pods = [m.pod(name, namespace="a", node="n0", gpu=gpus) for name, gpus in (("p", 1), ("q", 4))]
    group = c.volcano_group("g", 1, namespace="a", minTaskMember={"w": 1})
    members = [c.in_volcano_group(pod, "g", "w") for pod in pods[::order]]
    assert jobs(Shared(*gpu_nodes(1), queue("a", 2), group, *members)) == (1, 1, 0)
