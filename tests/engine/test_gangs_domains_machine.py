"""The gangs' state machine, with gangs that require a domain."""

from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import rule

from testkit import conventions as c
from testkit import manifests as m
from testkit.oracle import labels
from testkit.stage import gang_of, name_of, node_of, on, priority_of
from tests.engine import test_gangs_machine as machine

#: The label of which each gang requires one value. The last gang only prefers a rack.
REQUIRES = {"a": c.RACK, "b": m.ZONE, "c": c.RACK, "d": c.RACK}
RULES_BETWEEN_PODS = {"affinity", "topologySpreadConstraints"}


def can_place(oracle, pods, node_names, needed):
    """Whether that many of the pods fit on these nodes, by trying every way."""
    if not 0 < needed <= len(pods):
        return needed <= 0
    first, *rest = pods
    for name in (name for name in node_names if not any(oracle.broken_rules(first, name))):
        fuller = replace(oracle, pods=oracle.pods | {name_of(first): on(first, name)})
        if can_place(fuller, rest, node_names, needed - 1):
            return True
    return can_place(
        oracle, [pod for pod in rest if pod["spec"] != first["spec"]], node_names, needed
    )


class GangsInDomains(machine.Gangs):
    #: Whether a leader has died whose evictions may never have been sent.
    failed_over = False

    def template(self, labels, priority):
        pod, gang = super().template(labels, priority), labels.get(m.GROUP)
        asked = {c.REQUIRED: REQUIRES[gang]} if gang in REQUIRES else {c.PREFERRED: c.RACK}
        return c.annotated(pod, asked) if gang else pod

    @rule()
    def a_node_joins(self):
        """A node keeps its place, and the last one is in no rack."""
        for index in self.random.sample(range(9), 2):
            rack = {c.RACK: f"r{index // 2}"} if index < 8 else {}
            size = {"cpu": self.random.choice([4, 4, 6]), "gpu": self.random.choice([None, 2])}
            self.stage.write(m.node(f"n{index}", zone=f"z{index // 4 % 2}", labels=rack, **size))

    @rule(gang=st.sampled_from(sorted(REQUIRES)))
    def a_pod_changes_its_gang(self, gang):
        """Not here, since its rule would not follow. A member is replaced instead."""
        if members := {uid: p for uid, p in self.stage.pods.items() if gang_of(p) == gang}:
            self.stage.write(pod := self.pick(members), gone=True)
            self.create(pod)

    @rule()
    def things_come_to_rest(self):
        super().things_come_to_rest()
        for gang in REQUIRES:
            self.it_does_not_wait_while_a_domain_holds_it(gang)

    def domains_of(self, gang, node_names):
        nodes = self.view.objects["Node"]
        return {labels(nodes[name]).get(REQUIRES[gang]) for name in node_names if name in nodes}

    def peers_domains(self, gang):
        placed = self.view.oracle().pods
        return self.domains_of(gang, (node_of(placed[uid]) for uid in self.view.staying(gang)))

    def are_in_one_domain(self, gang, node_names):
        """Peers can be in two only if a gang was evicted and placed anew, and a victim stayed."""
        new, old = self.domains_of(gang, node_names), self.peers_domains(gang)
        assert len(old) <= 1 or self.refused or self.failed_over
        return len(new) == 1 and None not in new and new <= (old or new)

    @rule(restart=st.booleans())
    def the_leader_dies(self, restart):
        self.failed_over |= bool(self.view.victims)
        super().the_leader_dies(restart)

    def judge_bindings(self, binds):
        if (gang := gang_of(self.view.pods[binds[0].pod.uid])) in REQUIRES:
            assert self.are_in_one_domain(gang, [bind.node_name for bind in binds])
        super().judge_bindings(binds)

    def judge_plan(self, marks, victims):
        if marks and (gang := gang_of(self.view.pods[marks[0].pod.uid])) in REQUIRES:
            assert self.are_in_one_domain(gang, [mark.nominated_node for mark in marks])
        super().judge_plan(marks, victims)

    def it_does_not_wait_while_a_domain_holds_it(self, gang):
        """Unless the room is reserved for another. Only members that want just room are counted."""
        view, nominations = self.view, self.stage.engine.cluster.nominations
        if not (view.ready(gang) and (minimum := view.min_member(gang))):
            return
        needed = max(1, minimum - view.placed_or_done(gang))
        pods = [pod for pod in view.ready(gang) if not RULES_BETWEEN_PODS & pod["spec"].keys()]
        lowest = min(map(priority_of, view.ready(gang)))
        others = (n for n in nominations if not (n.spec.group and n.spec.group.key.name == gang))
        kept = {nominee.node_name for nominee in others if nominee.priority >= lowest}
        peers = self.peers_domains(gang)
        if view.staying(gang) and not peers:
            return  # Their nodes are gone, and nothing tells which domain it must join.
        for domain in peers or self.domains_of(gang, view.objects["Node"]) - {None}:
            names = [n for n in view.objects["Node"] if self.domains_of(gang, [n]) == {domain}]
            free = [name for name in names if name not in kept]
            assert len(peers) > 1 or not can_place(view.oracle(), pods, free, needed), (
                gang,
                domain,
            )


TestGangsInDomains = GangsInDomains.TestCase
TestGangsInDomains.settings = settings(machine.TestGangs.settings, max_examples=60)
