"""Working out the answer about one pod: alone, with its gang, and with the rest of its files."""

import dataclasses
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from scheduler.diagnosis.holds import Hold, HoldFinder
from scheduler.explain.devices import RAISE_THE_QUOTA, claim_fixes
from scheduler.explain.explanation import Explanation
from scheduler.explain.fixes.context import SearchContext
from scheduler.explain.fixes.fix import Fix, compromises_last, put_first
from scheduler.explain.fixes.queues import QueueFixes
from scheduler.explain.fixes.rollout import place_replicas, rollout_of
from scheduler.explain.fixes.search import find_fixes
from scheduler.explain.gangs import GangExplainer, awaiting_the_reservation
from scheduler.explain.judgement import FINE, Judge, Judgement
from scheduler.explain.lookup import pods_of
from scheduler.explain.questions import Question
from scheduler.explain.simulated import SimulatedWorkload
from scheduler.explain.teams import notes_on_team, teams_of_victims, why_not_reclaimed
from scheduler.manifests.admission import Admission
from scheduler.manifests.namespace_rules import NamespaceRules
from scheduler.manifests.quotas import quotas_of
from scheduler.manifests.volume_controller import bound, given_at_once
from scheduler.manifests.workloads import reported_failure
from scheduler.model.mounts import ClaimKey
from scheduler.model.pod import Pod
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.simulate.outcome import AWAITS_PEERS
from scheduler.snapshot.reservations import reserved_for
from scheduler.snapshot.running_volcano import left_to_volcano
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView
from scheduler.state.label_index import PodQuery
from scheduler.state.trial import Trial

#: Arbitrary. Each check of a fix places up to that many anew, with the change. More stay put.
_MOST_REPLICAS = 50
_REMEDIES = {
    "OverQuota": RAISE_THE_QUOTA,
    "Refused": "Mend what the API server objects to. Until then it creates no such pod.",
    "WaitingForQuota": (
        "Run fewer or smaller pods at once, or have an administrator raise the limit of its Queue."
    ),
    "DoesNotFit": "See berth simulate for what holds it up, and whether --add-nodes helps.",
}


class Explainer:
    """Answers questions about the pods of one cluster."""

    def __init__(
        self,
        view: ClusterView,
        schedulers: Mapping[str, bool] | None = None,
        kubectl: Sequence[str] = ("kubectl",),
        existing_claims: Container[ClaimKey] | None = None,
    ) -> None:
        """`existing_claims` are those that no question added. By default, none added any."""
        self.view, self._holds = view, HoldFinder(view, schedulers)
        self.judge = Judge(view, self._holds)
        self._schedulers, self._kubectl = schedulers or {}, kubectl
        self.gangs = GangExplainer(view, self.judge, self._schedulers, kubectl)
        self._existing = (
            view.cluster.table(VolumeTable).claims if existing_claims is None else existing_claims
        )

    def explain(self, question: Question) -> Explanation:
        """Return whether and where the pod would be placed, why not, and what would fix that."""
        question = self._with_claims(question)
        with self.view.as_seen_by(question.subject.pod):
            explanation, simulated = self._explain(question), question.simulated
            if simulated:
                explanation = self._with_all_replicas(question, explanation, simulated)
            elif refusal := self._refusal(question):
                explanation = _with_hold(explanation, refusal)
        if notice := reserved_for(question.subject.pod):
            explanation.notes.append(f"It has a reservation, which holds {notice}.")
        scheduler_name = question.subject.pod.spec.scheduler_name
        explanation.notes[:0] = left_to_volcano(self.view.policy, [scheduler_name])
        violated = self.view.violated_by(explanation.victims)
        if (evictions := explanation.simulated_evictions) is not None:
            violated = {each.pod.uid: each.violated_budgets for each in evictions}
        if missing := ", ".join(self.view.policy.missing_for(question.subject.pod)):
            explanation.fixes[:] = (
                fix._replace(summary=f"Not checked against {missing}: {fix.summary}", command=None)
                for fix in explanation.fixes
            )
        cluster, pod = self.view.cluster, question.subject.pod
        explanation.notes.extend(notes_on_team(cluster, pod))
        if explanation.verdict == "DoesNotFit" and explanation.team and explanation.team.entitled:
            stuck, gang = explanation.judgement.pod, explanation.deciding_gang
            job = gang.decision.gang.needed if gang else [stuck]
            if why := why_not_reclaimed(cluster, stuck, job):
                explanation = explanation._replace(notes=[why, *explanation.notes], unreclaimed=why)
        theirs = teams_of_victims(cluster, pod, explanation.victims)
        return explanation._replace(
            violated=violated, queue=cluster.team_of(pod), victim_teams=theirs
        )

    def _with_claims(self, question: Question) -> Question:
        """Return the question with the claims made that its pods get from templates."""
        subject, others = question.subject, question.other_workloads
        if (pod := self.view.with_claims(subject.pod)) is not subject.pod:
            subject = subject._replace(pod=pod)
        return question._replace(
            subject=subject, other_workloads=tuple(map(self._with_claims, others))
        )

    def _with_all_replicas(
        self, question: Question, explanation: Explanation, simulated: SimulatedWorkload
    ) -> Explanation:
        """Return the explanation with the whole workload's outcome, where one pod's differs."""
        workload = simulated.workload
        if explanation.makes_no_pod:
            corrections = [
                fix for fix in explanation.fixes if fix.pod_json_patch and not fix.compromise
            ]
            return explanation._replace(fixes=corrections)
        refused = workload.over_quota or workload.refused
        if workload.message == AWAITS_PEERS:  # Their answers say what to change.
            return explanation._replace(notes=[*explanation.notes, AWAITS_PEERS])
        if refused or (explanation.fine and not workload.fine):
            remedy = (
                "" if refused else self._stuck_on_old_pods(question.subject) or simulated.remedy
            )
            explanation = _with_hold(explanation, simulated.hold, remedy)
        elif workload.fine and workload.wanted and not explanation.fine:
            explanation = self._once_pods_have_gone(question) or explanation
            if simulated.nodes and not explanation.fine:
                return Explanation(
                    question, explanation.judgement, [], simulated.notes, fits_only_with_files=True
                )
        gang = explanation.gang
        moved = simulated.elsewhere(gang.decision.gang.key, gang.domain) if gang else ()
        return explanation._replace(notes=[*explanation.notes, *simulated.notes, *moved])

    def _stuck_on_old_pods(self, subject: Subject) -> str:
        """Return what it takes for a new template to reach a workload's Pending pods, if more."""
        context = SearchContext(subject, self.view)
        if subject.owner.kind in ("Pod", "Job", "CronJob") or not context.waiting:
            return ""
        owner = subject.owner.load()
        if owner["kind"] in ("Deployment", "DaemonSet") and not owner["spec"].get("paused"):
            return ""
        note = rollout_of(context, owner, None).note
        return note and f"Its Pending pods have the old template. Apply the files. {note}"

    def _once_pods_have_gone(self, question: Question) -> Explanation | None:
        """Judge a pod without the terminating pods, and without its workload's present ones."""
        ref, cluster = question.subject.owner.ref, self.view.cluster
        old = pods_of(self.view.snapshot, ref)
        going = [pod for pod in cluster.pods if pod.terminating]
        if not (old or going):
            return None
        notes = [f"{ref} is in the cluster already, and the pod is judged in place of the old."]
        notes = notes * bool(old) + ["The pods that are terminating count as gone."] * bool(going)
        with Trial(cluster) as trial:
            _remove((*old, *going), trial)
            self.gangs.forget()
            explanation = self._explain(question._replace(notes=()))
        return explanation._replace(notes=[*notes, *explanation.notes])

    def _refusal(self, question: Question) -> Hold | None:
        """Return why the API server would not create the next pod of a workload, if it would not.

        That is what Berth can work out, or else what the workload's controller reports.
        """
        if question.exists:
            return None
        subject, snapshot = question.subject, self.view.snapshot
        if why := NamespaceRules(snapshot).refusal(subject.manifest):
            return Hold("Refused", why)
        # A pod that takes another's place needs no more quota.
        if not question.displaced and quotas_of(self.view).exist_in(subject.pod.namespace):
            admitted = Admission(snapshot).admit(subject.manifest)
            quotas = quotas_of(self.view)
            if why := quotas.refusal(admitted) or quotas.claims_refusal(snapshot, subject.pod):
                return Hold("OverQuota", why)
        why = reported_failure(subject.owner, snapshot)
        return Hold("OverQuota" if "exceeded quota: " in why else "Refused", why) if why else None

    def _explain(self, question: Question) -> Explanation:
        pod, gangs = self.view.cluster.groups.keys.keyed(question.subject.pod), self.gangs
        if question.exists:
            question = question._replace(subject=question.subject._replace(pod=pod))
        if question.bound_to:
            explanation = self._explain_alone(question)
            return explanation._replace(notes=[*explanation.notes, *gangs.note_on_bound(pod)])
        if gangs.membership.is_member(pod):
            return self._explain_member(question)
        explanation = self._explain_alone(question)
        explanation.notes.extend(gangs.notes(question, None))
        if pod.spec.group and pod.node_name:  # Without its nodeName, it would wait for its gang.
            explanation.fixes[:] = (fix.without_patches() for fix in explanation.fixes)
        return explanation

    def _explain_member(self, question: Question) -> Explanation:
        pod, cluster, gangs = question.subject.pod, self.view.cluster, self.gangs
        others = (q for q in question.other_workloads if not _in_one_gang(q.subject.pod, pod))
        question = question._replace(other_workloads=tuple(others))
        with Trial(cluster) as trial:
            _remove((old for batch in question.new_members for old in batch.replaced), trial)
            for member in (member for batch in question.new_members for member in batch.pods):
                if member.spec.mounts.claims and member.uid != pod.uid:
                    self._bind_claims(member, trial)
            assumed = list(self._prepare(question, trial))
            answer = gangs.answer(pod, question)
            question = gangs.first_left_out(question, answer)
            if answer.decides(question.subject.pod):
                answer, judgement, fixes = gangs.judge(question, answer)
                own = question.notes if question.subject.applied else ()
                notes = [
                    *own,
                    *assumed,
                    *gangs.notes(question, answer),
                    *self._presumed_holds(question),
                ]
                return Explanation(question, judgement, fixes, notes, answer)
            gangs.decider.apply(answer.decision, trial)
            alone = self._explain_alone(question._replace(other_workloads=()))
        notes = [*alone.notes, *assumed, *gangs.notes(question, answer)]
        return alone._replace(notes=notes, gang=answer)

    def _explain_alone(self, question: Question) -> Explanation:
        with Trial(self.view.cluster) as trial:
            _remove(question.displaced, trial)
            assumed = list(self._prepare(question, trial))
            judgement = self.judge.judge(question.subject.pod, exists=question.exists)
            all_fit = question.simulated and question.simulated.workload.fine
            if judgement.verdict == "Fits" and question.replicas > 1 and not all_fit:
                question, judgement = self._first_to_wait(question, judgement, trial)
            judgement = judgement.settled()
            fine = question.bound_to or judgement.verdict in FINE
            fixes = [] if fine else self._fixes(question, judgement)
        notes = [*question.notes, *assumed, *_caveats(judgement), *self._presumed_holds(question)]
        return Explanation(question, judgement, fixes, notes)

    def _presumed_holds(self, question: Question) -> Iterator[str]:
        holds = () if question.exists else self._holds.of(question.subject.pod)
        return (f"As things stand, {hold.reason}." for hold in holds if hold.presumed)

    def _bind_claims(self, pod: Pod, trial: Trial) -> list[str]:
        """Bind a pod's new claims as the volume controller would, and return a note on each."""
        volumes, notes = self.view.cluster.table(VolumeTable), []
        for claim in volumes.claims_of(pod):
            if claim.key in self._existing or volumes.waits_for_a_node(claim):
                continue
            if volume := given_at_once(volumes, claim):
                exists = volume.name in volumes.volumes
                for record in bound(claim, volume):
                    trial.update(record)
                which = f"volume {volume.name}" if exists else "a new volume"
                notes.append(f"Claim {claim.name} is taken to be bound at once, to {which}.")
        return notes

    def _prepare(self, question: Question, trial: Trial) -> Iterator[str]:
        """Place the files' pods that this one must be near, bind its claims, and yield notes."""
        terms, cluster = question.subject.pod.spec.pod_affinity.required, self.view.cluster
        wanted = [PodQuery(term.selector, cluster.namespaces.searched_by(term)) for term in terms]
        for other in question.other_workloads:
            pod = other.subject.pod
            if not any(query.matches(pod) for query in wanted):
                continue
            self._bind_claims(pod, trial)
            if place_replicas(self.view, trial, pod, min(other.replicas, _MOST_REPLICAS)):
                yield f"{other.subject.owner.ref}, which the pod must be near, is placed first."
            else:
                yield f"{other.subject.owner.ref}, which the pod must be near, fits no node itself."
        yield from self._bind_claims(question.subject.pod, trial)

    def _first_to_wait(
        self, question: Question, first: Judgement, outer: Trial
    ) -> tuple[Question, Judgement]:
        """Return the replica that its own siblings would shut out, or else the first one."""
        subject = question.subject
        with Trial(self.view.cluster) as trial:
            earlier = place_replicas(self.view, trial, subject.pod, question.replicas)
            if earlier == question.replicas:
                return question, first
            judgement = self.judge.judge(subject.pod, exists=False).settled()
        if earlier > _MOST_REPLICAS:
            place_replicas(self.view, outer, subject.pod, earlier)
        else:
            subject = subject._replace(earlier=earlier)
        title = f"Replica {earlier + 1:,} of {question.replicas:,} of {subject.owner.ref}"
        return question._replace(subject=subject, title=title, ordinal=earlier), judgement

    def _fixes(self, question: Question, judgement: Judgement) -> list[Fix]:
        subject = question.subject
        if judgement.is_reserved:
            return [awaiting_the_reservation(self.view, subject.pod)]
        if (for_claims := claim_fixes(judgement.holds[:1])) and (
            judgement.feasible or judgement.plan
        ):
            return for_claims
        pod, schedulers = judgement.pod, dict(self._schedulers)
        if any(hold.presumed for hold in judgement.holds):
            schedulers[pod.spec.scheduler_name] = False
        self.view.progress("Looking for fixes", 0, None)
        subject = subject._replace(pod=pod)
        team, stuck = judgement.team, not (judgement.feasible or judgement.plan)
        fixes = find_fixes(
            subject,
            self.view,
            schedulers=schedulers,
            kubectl=self._kubectl,
            past_limit=bool(team and team.past_limit),
        )
        if team and stuck:
            later, held = question.replicas - question.ordinal - 1, bool(judgement.holds)
            own = QueueFixes(
                self.view, self._kubectl, team, [pod], None, held, subject.earlier, later
            )
            fixes = put_first(own.find(), fixes)
        return [*claim_fixes(judgement.holds), *fixes]


def _remove(pods: Iterable[Pod], trial: Trial) -> None:
    for pod in pods:
        trial.delete(pod)
        trial.withdraw_nomination(pod.uid)


def _with_hold(explanation: Explanation, hold: Hold, remedy: str = "") -> Explanation:
    """Return the explanation with a reason why not even a pod that fits would run."""
    judgement, fixes = explanation.judgement, explanation.fixes
    # A fix of the pod may bring it within the quota too, as `500m` for `500` does.
    fixes = compromises_last([*fixes, Fix(remedy or _REMEDIES[hold.verdict])])
    held = dataclasses.replace(judgement, holds=[*judgement.holds, hold])
    return explanation._replace(judgement=held, fixes=fixes)


def _in_one_gang(one: Pod, other: Pod) -> bool:
    ours, theirs = one.spec.group, other.spec.group
    return bool(ours and theirs and ours.key.pod_group == theirs.key.pod_group)


def _caveats(judgement: Judgement) -> Iterator[str]:
    pod, scheduler = judgement.pod, judgement.pod.spec.scheduler_name
    if judgement.unevaluated:
        yield judgement.partial
    if pod.node_name:
        yield "With nodeName set, no scheduler sees the pod: its kubelet admits or rejects it."
    for name in judgement.deallocated:
        yield f"Claim {name} is judged without its devices, which {scheduler} frees first."
    if pod.nominated_node:
        yield f"The pod is nominated for {pod.nominated_node}, where room is kept for it."
    said = pod.scheduled_condition
    if judgement.verdict == "Fits" and said and said.message and not pod.nominated_node:
        yield f"When {scheduler} last tried the pod, it said: {said.message}"
