"""The answer about a member of a gang: one decision for all of them."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from scheduler.diagnosis.gangs.late_members import LateMembers, likely_cause
from scheduler.diagnosis.gangs.membership import GangMembership
from scheduler.diagnosis.gangs.more_nodes import MoreNodes, fewest_nodes
from scheduler.diagnosis.gangs.words import domain_of, how_many_fit, judged_alone, where
from scheduler.diagnosis.holds import Hold
from scheduler.diagnosis.teams import TeamStatus, team_status_of_gang
from scheduler.engine.gangs.gang import Gang
from scheduler.explain.devices import claim_fixes, claim_hold
from scheduler.explain.fixes.domains import domain_fixes
from scheduler.explain.fixes.fix import Fix, compromises_last, put_first
from scheduler.explain.fixes.gang_search import GangContext, find_gang_fixes
from scheduler.explain.fixes.pod_groups import pod_group_fixes
from scheduler.explain.fixes.queues import QueueFixes
from scheduler.explain.gang_questions import is_ordered
from scheduler.explain.judgement import Judge, Judgement, Verdict
from scheduler.explain.questions import Question, about_record
from scheduler.manifests.workloads import pods_wanted
from scheduler.model.conventions.coscheduling import GROUP_LABEL, MIN_MEMBER_LABEL
from scheduler.model.pod import Pod
from scheduler.model.words import counted
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision, role_of
from scheduler.snapshot.reservations import held_back_from, reservation_against
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView
from scheduler.state.trial import Trial


def awaiting_the_reservation(view: ClusterView, pod: Pod) -> Fix:
    """Return the fix for a pod that reserved room keeps waiting."""
    way = "Only a higher priority than the holder's gets past it."
    own, holders = view.cluster.team_of(pod), (each.pods[0] for each in view.reservations)
    # With no reservation in view, only the pod's condition tells of it, and not whose it is.
    if own and {view.cluster.team_of(each) or own for each in holders} != {own}:
        way = "Priority does not count against another Queue's reservation."
    return Fix(f"Wait until the reservation's holder starts or its time is up. {way}")


class GangAnswer(NamedTuple):
    """The decision on a gang, with what keeps it waiting and what would let it start."""

    #: Once gates are lifted, and typos in a scheduler's name corrected.
    decision: GangDecision
    #: Its pods that have no node.
    members: Sequence[Pod]
    #: What keeps it from being tried, or from room that it would have.
    hold: Hold | None = None
    more: MoreNodes | None = None
    #: For a gang that starts.
    where: str = ""
    domain: str | None = None
    #: For a gang in the cluster that waits for members.
    late: LateMembers | None = None
    #: For a gang in a Queue that could be tried.
    team: TeamStatus | None = None

    @property
    def past_limit(self) -> bool:
        """Whether it does not start, and its Queue's limit is what it waits for."""
        return bool(self.team and self.team.past_limit and not self.decision.starts)

    @property
    def verdict(self) -> Verdict:
        """What becomes of the gang, in one word."""
        if self.hold:
            either = self.hold.verdict == "Reserved" and self.team and self.team.past_limit
            return "WaitingForQuota" if either else self.hold.verdict
        if self.past_limit:
            return "WaitingForQuota"
        state = self.decision.state
        return "Fits" if state == "Started" else "WaitingForGang" if state == "Waiting" else state

    @property
    def tally(self) -> str:
        """How many members fit, as a clause. Empty if the gang could not or need not be tried."""
        tried = self.decision.state not in ("Waiting", "Started")
        if self.team and self.past_limit:
            return f"{'it ' * bool(self.team.shortfalls)}{self.team.limit_cause}"
        return how_many_fit(self.decision, self.more) if tried else ""

    @property
    def cause(self) -> str:
        """The reason for the verdict, as a clause."""
        return self.hold.reason if self.hold else f"{self.decision.gang}: {self.tally}"

    def decides(self, pod: Pod) -> bool:
        """Return whether the answer holds for this pod. One past the minimum may fare otherwise."""
        if self.decision.state == "Started" or pod.node_name:
            return False
        return bool(self.hold) or not self.decision.starts or pod.uid in self.decision.nodes


class GangExplainer:
    """Answers questions about members of gangs, deciding each gang only once."""

    def __init__(
        self,
        view: ClusterView,
        judge: Judge,
        schedulers: Mapping[str, bool],
        kubectl: Sequence[str],
    ) -> None:
        self._view, self._judge = view, judge
        self._schedulers, self._kubectl = schedulers, kubectl
        self.membership = GangMembership(view, schedulers)
        self.decider = GangDecider(view.cluster, view.framework_for)
        self._answers: dict[Hashable, GangAnswer] = {}
        self._judged: dict[Hashable, tuple[GangAnswer, Judgement, list[Fix]]] = {}

    def forget(self) -> None:
        """Drop the answers so far, as when the cluster has changed."""
        self._answers.clear()

    def answer(self, pod: Pod, question: Question | None = None) -> GangAnswer:
        """Return the answer about a member's gang. Any `question` must be set up in a trial."""
        assert pod.spec.group
        group, new_members = pod.spec.group, question.new_members if question else ()
        # Which of the gangs under a name a new pod would be in depends on its Job.
        key = (
            (group.key, group.owner)
            if new_members
            else self._view.cluster.groups.keys.key_of(group)
        )
        if (key, id(new_members)) not in self._answers:
            labelled = self.membership.waiting_with(pod, new_members)
            if all(each.uid != pod.uid for each in labelled):
                return self._decide([*labelled, self._view.cluster.groups.keys.keyed(pod)])
            self._answers[key, id(new_members)] = self._decide(labelled)
        return self._answers[key, id(new_members)]

    def _decide(self, labelled: Sequence[Pod]) -> GangAnswer:
        membership, labelled = self.membership, list(map(self._view.with_claims, labelled))
        members = [pod for pod in labelled if membership.is_member(pod)]
        seen = [pod for pod in members if membership.is_seen_as_member(pod)]
        gang = (
            Gang.of(self._view.framework_for, seen)
            if seen
            else Gang.of(self._view.framework_for, members)._replace(waiting=[])
        )
        hold: Hold | None
        if gang.why_not_ready():
            decision = self.decider.decide([membership.as_intended(pod) for pod in members])
            hold = Hold("WaitingForGang", f"{gang} {membership.why_waiting(gang, labelled)}")
            if decision.state == "Waiting" and not membership.mislabelled(gang.key):
                return GangAnswer(
                    decision, members, hold, late=likely_cause(self._view, gang, labelled)
                )
        else:
            decision = self.decider.decide(seen or members)
            kept = next(filter(None, map(reservation_against, members)), None)
            if self._view.reservations and decision.state == "DoesNotFit":
                with self._view.without_reservations():
                    if (freely := self.decider.decide(seen or members)).state == "Fits":
                        kept = held_back_from(freely.nodes.values(), self._view.reservations)
                        decision = freely
            held = kept and decision.state == "Fits"
            hold = Hold("Reserved", f"{gang} is {kept}") if held else None
        team = team_status_of_gang(self.decider, decision)
        if not decision.starts:
            return GangAnswer(decision, members, hold, team=team)
        placed = (pod for pod in members if pod.uid in decision.nodes)
        unclaimed = [each for pod in placed if (each := claim_hold(self._view, pod))]
        if unclaimed and not hold and len(decision.nodes) - len(unclaimed) < gang.missing:
            reason = f"{gang} waits for {counted(len(unclaimed), 'member')}: {unclaimed[0].reason}"
            hold = unclaimed[0]._replace(reason=reason)
        places = where(self.decider, decision), domain_of(self.decider, decision)
        return GangAnswer(decision, members, hold, None, *places, team=team)

    def judge(
        self, question: Question, answer: GangAnswer
    ) -> tuple[GangAnswer, Judgement, list[Fix]]:
        """Return the answer with the nodes to add, a judgement of a member, and the fixes.

        Where the gang lacks room, the judgement is of the first member that has none.
        """
        pod, decision = question.subject.pod, answer.decision
        key = decision.gang.key, role_of(pod)
        if key not in self._judged or self._judged[key][0].decision is not decision:
            answer = answer._replace(more=fewest_nodes(self.decider, self._view.snapshot, decision))
            stuck = {each.uid for each in decision.stuck}
            focus = decision.stuck[0] if stuck and pod.uid not in stuck else pod
            judgement = self._judgement(question, answer, focus)
            self._judged[key] = answer, judgement, self._fixes(question, answer, judgement)
        answer, judgement, fixes = self._judged[key]
        if judgement.pod.uid != pod.uid:
            fixes = [fix.without_patches() for fix in fixes]
        return answer, judgement, fixes

    def first_left_out(self, question: Question, answer: GangAnswer) -> Question:
        """Return the question about a new replica that the gang starts without, if there is one."""
        subject, decision = question.subject, answer.decision
        # Only the answer about a pod that is left out shows that its domain is what lacks room.
        falls_short = (
            decision.domains and question.simulated and not question.simulated.workload.fine
        )
        takes_turns = subject.owner.kind in ("Job", "CronJob") and not falls_short
        if decision.state != "Fits" or answer.hold or takes_turns:
            return question
        batches = (each for each in question.new_members if each.subject.owner is subject.owner)
        own = (self._view.with_claims(pod) for batch in batches for pod in batch.pods)
        pod = next((pod for pod in own if pod.uid not in decision.nodes), subject.pod)
        return question._replace(subject=subject._replace(pod=pod), replicas=1)

    def _judgement(self, question: Question, answer: GangAnswer, focus: Pod) -> Judgement:
        decision, pod = answer.decision, question.subject.pod
        with Trial(self._view.cluster) as trial:
            if decision.state != "Preempts":
                self.decider.apply(decision, trial, up_to=pod.uid if decision.starts else "")
            judgement = self._judge.judge(focus, exists=question.exists).settled()
        own = judgement if focus is pod else self._judge.judge(pod, exists=question.exists)
        holds = [hold for hold in own.holds if hold.verdict != "Reserved"]
        if whole := answer.hold:
            holds = [*(hold for hold in holds if not whole.reason.endswith(hold.reason)), whole]
        no_plan = f"{decision.why}." if decision.why and decision.stuck else ""
        return dataclasses.replace(
            judgement, holds=holds, plan=None, no_plan=no_plan, team=answer.team
        )

    def _fixes(self, question: Question, answer: GangAnswer, judgement: Judgement) -> list[Fix]:
        if answer.decision.starts and not judgement.holds:
            return []
        if judgement.is_reserved:
            return [awaiting_the_reservation(self._view, judgement.pod)]
        if answer.decision.starts and (for_claims := claim_fixes(judgement.holds[:1])):
            return for_claims
        self._view.progress("Looking for fixes", 0, None)
        context = GangContext(
            self._view,
            self.decider,
            self.membership,
            answer.decision,
            answer.members,
            partial(self._subject_of, question),
            self._kubectl,
            applied=question.subject.applied,
            late=answer.late,
            past_limit=answer.past_limit,
        )
        # The judgement may be of a member as it was meant, and a fix is for it as it is.
        members = sorted(answer.members, key=lambda pod: pod.uid != judgement.pod.uid)
        held = (pod for pod in members if self.membership.as_intended(pod) is not pod)
        focus = next(held, members[0]) if answer.hold else members[0]
        schedulers = dict(self._schedulers)
        if any(hold.presumed for hold in judgement.holds):
            schedulers[question.subject.pod.spec.scheduler_name] = False
        fixes = find_gang_fixes(context, focus, answer.more, schedulers)
        if focus.uid != judgement.pod.uid:
            fixes = [fix.without_patches() for fix in fixes]
        of_domains = () if answer.past_limit else domain_fixes(context)
        fixes = compromises_last([*fixes, *of_domains, *pod_group_fixes(context)])
        if answer.decision.starts or not answer.team:
            return fixes
        waiting, held_up = answer.decision.gang.waiting, bool(judgement.holds)
        own = QueueFixes(self._view, self._kubectl, answer.team, waiting, self.decider, held_up)
        return put_first(own.find(), fixes)

    def _subject_of(self, question: Question, member: Pod) -> Subject:
        if member.uid == question.subject.pod.uid:
            return question.subject
        for batch in question.new_members:
            if any(pod.uid == member.uid for pod in batch.pods):
                subject = batch.subject
                break
        else:
            subject = about_record(self._view.snapshot, member).subject
        return subject._replace(pod=self._view.with_claims(subject.pod))

    def notes(self, question: Question, answer: GangAnswer | None) -> Iterator[str]:
        """Yield sentences on how its gang bears on the pod. With no `answer` it is judged alone."""
        pod, owner = question.subject.pod, question.subject.owner
        if answer is None:
            if not pod.node_name and (why := judged_alone(pod)):
                yield f"The pod has {why}, so the pod is judged alone."
            return
        decision, gang = answer.decision, answer.decision.gang
        for notice in gang.pod_group.notices if gang.pod_group else ():
            yield f"In the PodGroup {gang.key.name}, {notice}."
        if decision.state == "Started" and gang.min_member == 1 and not gang.key.api:
            return  # It is a gang only for the sake of its domain.
        if decision.state == "Started":
            yield f"Its {gang} has its minimum of {gang.min_member:,}, so the pod is judged alone."
        elif not answer.decides(pod):
            yield f"Its {gang} starts without it: {answer.tally}."
            if gang.min_member == 1 and not gang.key.api:
                yield (
                    "Its pods ask for a domain but give no minimum, so they start one by one. For "
                    f"all or none, give them the labels {GROUP_LABEL} and {MIN_MEMBER_LABEL}."
                )
        elif decision.starts and (left := len(gang.waiting) - len(decision.nodes)):
            yield f"That is enough to start, and leaves {counted(left, 'member')} to go one by one."
        elif answer.late and not is_ordered(owner):
            yield f"If the other members do not come, the likely cause is that {answer.late.cause}."
        elif decision.state == "Waiting" and gang.readable and owner.kind != "Pod":
            if is_ordered(owner):
                yield (
                    f"{owner.ref} creates each pod only once the last one runs, so its gang never "
                    "forms. It needs podManagementPolicy: Parallel."
                )
            elif (
                owner.kind != "DaemonSet" and 0 < (most := pods_wanted(owner.load())) < gang.missing
            ):
                yield f"{owner.ref} has only {counted(most, 'pod')} at a time."

    def note_on_bound(self, pod: Pod) -> Iterator[str]:
        """Yield a note if a member has its node while its gang is still short of members."""
        labelled = self.membership.labelled.get(pod.spec.group.key, ()) if pod.spec.group else ()
        if peer := next(filter(self.membership.is_member, labelled), None):
            answer = self.answer(peer)
            if answer.decision.state != "Started":
                yield f"Its {answer.decision.gang} is not whole. berth explain {peer} says why."
