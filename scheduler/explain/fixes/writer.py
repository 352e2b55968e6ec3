"""From checked changes to what a person applies: patches, a kubectl command, a piece of YAML."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

from scheduler.explain.fixes.change import Change
from scheduler.explain.fixes.context import SearchContext
from scheduler.explain.fixes.fix import Fix
from scheduler.explain.fixes.patches import (
    is_private,
    json_patch,
    merge_patch,
    patch_command,
    replaces_a_bulky_list,
    snippet,
)
from scheduler.explain.fixes.prerequisites import ungate
from scheduler.explain.fixes.rollout import rollout_of, why_it_would_stall
from scheduler.manifests.label_keys import unmerge_label_keys
from scheduler.model.errors import UserError
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.managers import doubt_about, source_of
from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.values import dig, is_unpruned, was_stored

#: What a stored pod lets change.
_IN_PLACE = {
    ("add", "/spec/tolerations"),
    ("add", "/spec/tolerations/-"),
    ("remove", "/spec/schedulingGates"),
}


class _HowToApply(NamedTuple):
    """How a change gets into the cluster."""

    command: str | None = None
    #: Sentences for the summary.
    note: str = ""
    source: str | None = None


def edited(manifest: Json, changes: Sequence[Change]) -> Json:
    """Return a copy of a Pod with the changes made."""
    manifest = deepcopy(manifest)
    for change in changes:
        if change.edit:
            change.edit(manifest["spec"])
    return manifest


class FixWriter:
    """Turns changes that have been checked into a `Fix`."""

    def __init__(self, context: SearchContext, kubectl: Sequence[str]) -> None:
        self._context, self._subject, self._kubectl = context, context.subject, kubectl
        self._owner, self._snapshot = self._subject.owner, context.view.snapshot
        self._path = (*TEMPLATE_PATHS.get(self._owner.kind, ()), "spec")

    def write(self, changes: Sequence[Change], outcome: str) -> Fix:
        """Return the fix that makes these changes. `outcome` says what then becomes of the pod."""
        edits = [change for change in changes if change.edit]
        manifest, patched = self._subject.manifest, edited(self._subject.manifest, edits)
        written = self._owner.load()
        if self._owner.kind == "Pod" and self._subject.applied:
            unmerge_label_keys(written)  # Edits look for the rules as their author wrote them.
        if not dig(written, *self._path):
            raise UserError(f"{self._owner}: has no pod template")
        after = deepcopy(written)
        # An edit misses the template where admission, or an older template, gave the pod the field.
        missed = [change for change in edits if not _applies(change, dig(after, *self._path))]
        how = self._how_to_apply(changes, written, after, missed)
        if how.command and edits and (stall := why_it_would_stall(self._context, patched)):
            how = _HowToApply(None, stall)
        # A stored pod has defaults that its author did not write.
        if missed or self._owner.kind == "Pod":
            text = snippet(manifest["spec"], patched["spec"], self._path)
        else:
            text = snippet(dig(written, *self._path), dig(after, *self._path), self._path)
        if self._owner.kind != "Pod":
            text += snippet(self._strategy_of(written), self._strategy_of(after), ["spec"])
        words = ", and ".join(change.summary for change in changes)
        missing = dict.fromkeys(change.missing for change in changes)
        sentences = (*missing, f"{words[0].upper()}{words[1:]}.", outcome, how.note)
        fix = Fix(
            summary=" ".join(filter(None, sentences)),
            pod_patch=self._if_harmless(merge_patch(manifest, patched)),
            pod_json_patch=list(json_patch(manifest, patched)),
            command=how.command,
            snippet=text or None,
            compromise=any(change.compromise for change in changes),
            source=how.source,
        )
        # A patch promises that the pod is then bound, with nothing else done.
        return fix if len(edits) == len(changes) else fix.without_patches()

    def _strategy_of(self, owner: Json) -> Json:
        return {key: value for key, value in owner["spec"].items() if key != self._path[1]}

    def _if_harmless(self, patch: Json) -> Json | None:
        """Return a merge patch, unless it repeats a list that is private or only partly known."""
        if not replaces_a_bulky_list(patch):
            return patch
        subject = self._subject
        by_hand = self._owner.ref in self._snapshot.by_hand or not (
            subject.applied or was_stored(self._owner.load()["metadata"])
        )
        whole = by_hand or is_unpruned(subject.manifest["spec"])
        return patch if whole and not is_private(patch) else None

    def _how_to_apply(
        self, changes: Sequence[Change], written: Json, after: Json, missed: Sequence[Change]
    ) -> _HowToApply:
        """`written` is the owner less what admission merged in, and `after` is that, edited."""
        own = [change for change in changes if change.edit or change.retires]
        if not own:
            return self._to_a_node(changes[0]) if len(changes) == 1 else _HowToApply()
        how = self._to_the_owner(own, written, after, missed)
        return how if len(own) == len(changes) else how._replace(command=None)

    def _to_a_node(self, change: Change) -> _HowToApply:
        if not change.node_patch:
            return _HowToApply()
        name, edit = change.node_patch
        node = self._snapshot.get(Ref("Node", "", name))
        assert node
        edit(after := node.load())
        return _HowToApply(patch_command(self._kubectl, node, after))

    def _to_the_owner(
        self, changes: Sequence[Change], written: Json, after: Json, missed: Sequence[Change]
    ) -> _HowToApply:
        owner, pod = self._owner, self._subject.pod
        stored = self._snapshot.get(Ref("Pod", pod.namespace, pod.name))
        if (
            self._subject.applied
            and stored
            and [c.edit for c in changes if c in missed] == [ungate]
        ):
            # A webhook gave the pod its gates, so no template has them.
            ungate((ungated := stored.load())["spec"])
            alone = len(changes) == 1
            return _HowToApply(patch_command(self._kubectl, stored, ungated) if alone else None)
        if above := owner.controller:
            name = f"the {above.kind} {above.name}"
            return _HowToApply(None, f"Make the change in {name}, which owns it.", name)
        how = _HowToApply()
        if self._subject.applied and missed:
            why = "it has changed since, or admission set that field, as a LimitRange does"
            how = _HowToApply(None, f"The {owner.kind}'s template differs from the pod: {why}.")
        elif self._subject.applied and owner.kind == "Pod":
            how = self._to_a_bare_pod(changes, written, after)
        elif self._subject.applied or any(change.retires for change in changes):
            retired = next((change.retires for change in changes if change.retires), None)
            by_patch, note = rollout_of(self._context, after, retired)
            command = patch_command(self._kubectl, owner, after) if by_patch else None
            how = _HowToApply(command if self._subject.applied else None, note)
        if source := source_of(written):
            return _HowToApply(None, f"Make the change in {source}. {how.note}".strip(), source)
        doubt = doubt_about(written) if how.command else ""
        return how._replace(note=f"{how.note} {doubt}".strip())

    def _to_a_bare_pod(self, changes: Sequence[Change], written: Json, after: Json) -> _HowToApply:
        if all((each["op"], each["path"]) in _IN_PLACE for each in json_patch(written, after)):
            patched = edited(self._owner.load(), changes)
            return _HowToApply(patch_command(self._kubectl, self._owner, patched))
        return _HowToApply(None, "That field is immutable, so this takes a new pod.")


def _applies(change: Change, spec: Json) -> bool:
    before = deepcopy(spec)
    if change.edit:
        change.edit(spec)
    return spec != before
