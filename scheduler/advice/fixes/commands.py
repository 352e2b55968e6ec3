"""From checked changes to what a person pastes: a patch, a kubectl command, a piece of YAML."""

import json
import shlex
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

from scheduler.advice.fixes.case import Setting
from scheduler.advice.fixes.change import Change, put
from scheduler.advice.fixes.fix import Fix
from scheduler.advice.fixes.handling import ungate
from scheduler.advice.fixes.patches import json_patch, merge_patch
from scheduler.advice.fixes.snippets import BULKY, snippet
from scheduler.advice.manifests.controllers import TEMPLATE_PATHS
from scheduler.advice.manifests.label_keys import unmerge_label_keys
from scheduler.advice.manifests.values import dig
from scheduler.advice.snapshot import Json
from scheduler.model.pod import Pod

_UNAVAILABLE = ("strategy", "rollingUpdate", "maxUnavailable")
#: What a stored pod lets change.
_IN_PLACE = {
    ("add", "/spec/tolerations"),
    ("add", "/spec/tolerations/-"),
    ("remove", "/spec/schedulingGates"),
}
#: What the API server gives a Job, and refuses in a new one.
_JOB_UID = ("controller-uid", "batch.kubernetes.io/controller-uid")


class _Steps(NamedTuple):
    #: None where no command can do it.
    commands: list[str] | None
    #: A sentence for the summary.
    note: str = ""


def edited(manifest: Json, changes: Sequence[Change]) -> Json:
    manifest = deepcopy(manifest)
    for change in changes:
        if change.edit:
            change.edit(manifest["spec"])
    return manifest


class Prescriber:
    def __init__(self, setting: Setting, kubectl: Sequence[str]) -> None:
        self._setting, self._subject, self._kubectl = setting, setting.subject, kubectl
        self._owner = self._subject.owner

    def write(self, changes: Sequence[Change], outcome: str) -> Fix:
        words = ", and ".join(change.summary for change in changes)
        edits = [change for change in changes if change.edit]
        others = [change for change in changes if not (change.edit or change.retires)]
        retired = next((change.retires for change in changes if change.retires), None)
        before, after = self._owner.load(), self._owner.load()
        if self._owner.kind == "Pod" and self._subject.applied:
            unmerge_label_keys(after)  # Edits look for the rules as their author wrote them.
        written = deepcopy(after)
        # An edit misses the template where admission, or an older template, gave the pod the field.
        missed = [change for change in edits if not _applies(change, self._spec_in(after))]
        steps = _Steps([])
        if edits or retired:
            steps = self._steps(before, written, after, missed, retired)
        if steps.commands is not None and not all(change.arguments for change in others):
            steps = _Steps(None)
        commands = [*(self._call(*change.arguments) for change in others), *(steps.commands or ())]
        manifest = self._subject.manifest
        patched = edited(manifest, edits)
        old, new = (manifest, patched) if missed else map(self._template_in, (written, after))
        path = (*TEMPLATE_PATHS.get(self._owner.kind, ()), "spec")
        text = snippet(old["spec"], new["spec"], path) + self._strategy_snippet(retired)
        return Fix(
            summary=" ".join(
                filter(None, (f"{words[0].upper()}{words[1:]}.", outcome, steps.note))
            ),
            # A patch promises that the pod is then bound, with nothing else done.
            pod_patch=merge_patch(manifest, patched) if len(edits) == len(changes) else None,
            command=None if steps.commands is None else " && ".join(commands),
            snippet=text or None,
        )

    def _template_in(self, owner: Json) -> Json:
        for key in TEMPLATE_PATHS.get(self._owner.kind, ()):
            owner = owner[key]
        return owner

    def _spec_in(self, owner: Json) -> Json:
        spec: Json = self._template_in(owner)["spec"]
        return spec

    def _steps(
        self,
        before: Json,
        written: Json,
        after: Json,
        missed: Sequence[Change],
        retired: Pod | None,
    ) -> _Steps:
        """`before` is the owner as stored, and `written` is that less what admission merged in."""
        owner, pod = self._owner, self._subject.pod
        if not self._subject.applied:
            return _Steps(None)
        if [change.edit for change in missed] == [ungate] and before == after:
            ungated = '{"spec":{"schedulingGates":null}}'
            return _Steps([self._here("patch", f"pod/{pod.name}", "--type=merge", "-p", ungated)])
        if above := owner.controller:
            return _Steps(None, f"Make the change in the {above.kind} {above.name}, which owns it.")
        if missed:
            return _Steps(None, f"The {owner.kind}'s template differs from the pod there.")
        if owner.kind == "Job":
            return self._for_a_job(before, after)
        if owner.kind == "Pod":
            return self._for_a_bare_pod(before, written, after)
        return self._for_a_controller(before, after, retired)

    def _unavailable(self, retired: Pod | None) -> int:
        """The `maxUnavailable` that lets an old replica go first, or 0 if none is needed."""
        if not retired or self._owner.kind != "Deployment":
            return 0
        spec = self._owner.load()["spec"]
        # Waiting replicas count as unavailable already.
        waiting: int = max(0, spec.get("replicas", 1) - len(self._setting.replicas))
        return 0 if dig(spec, "strategy", "type") == "Recreate" else waiting + 1

    def _strategy_snippet(self, retired: Pod | None) -> str:
        if not (unavailable := self._unavailable(retired)):
            return ""
        old, new = self._owner.load()["spec"], self._owner.load()["spec"]
        put(new, _UNAVAILABLE, unavailable)
        return snippet(old, new, ["spec"])

    def _for_a_controller(self, before: Json, after: Json, retired: Pod | None) -> _Steps:
        kind, waiting, note = self._owner.kind, self._setting.waiting, ""
        if unavailable := self._unavailable(retired):
            put(after["spec"], _UNAVAILABLE, unavailable)
            note = f"The command sets maxUnavailable to {unavailable}."
        commands = [self._here("patch", self._target, *self._patch(before, after))]
        on_delete = dig(before, "spec", "updateStrategy", "type") == "OnDelete"
        if on_delete or kind in ("StatefulSet", "ReplicaSet", "ReplicationController"):
            # These do not replace a Pending pod by themselves.
            if names := [pod.name for pod in (*waiting, *([retired] if retired else ()))]:
                # Some kubectls wait for ever on a pod that is replaced under the same name.
                commands.append(self._here("delete", "pod", *names, "--wait=false"))
        elif before["spec"].get("paused"):
            note = f"{note} The Deployment is paused, so resume its rollout too.".lstrip()
        elif kind == "CronJob":
            note = "The command mends the next Job. One that is waiting now has to be deleted."
        return _Steps(commands, note)

    def _for_a_bare_pod(self, before: Json, written: Json, after: Json) -> _Steps:
        operations = list(json_patch(written, after))
        if all((each["op"], each["path"]) in _IN_PLACE for each in operations):
            return _Steps([self._here("patch", self._target, "--type=json", "-p", _j(operations))])
        note = "That field is immutable, so the command deletes the pod and creates it anew."
        return _Steps([self._recreating(self._patch(before, after))], note)

    def _for_a_job(self, before: Json, after: Json) -> _Steps:
        note = "A Job's template is immutable, so"
        if self._setting.replicas or dig(before, "status", "succeeded"):
            return _Steps(None, f"{note} create the Job anew. What its pods have done is lost.")
        patches = [self._patch(before, after)]
        if not before["spec"].get("manualSelector"):
            unlabelled = {"metadata": {"labels": dict.fromkeys(_JOB_UID)}}
            fresh = unlabelled | {"spec": {"selector": None, "template": unlabelled}}
            patches.append(("--type=merge", "-p", _j(fresh)))
        note += " the command deletes the Job and creates it anew."
        return _Steps([self._recreating(*patches)], note)

    def _recreating(self, *patches: Sequence[str]) -> str:
        pipeline = (
            self._here("get", self._target, "-o", "json"),
            *(self._call("patch", "--local", "-f", "-", "-o", "json", *each) for each in patches),
            self._call("replace", "--force", "-f", "-"),
        )
        return " | ".join(pipeline)

    def _patch(self, before: Json, after: Json) -> tuple[str, ...]:
        old, new = self._spec_in(before), self._spec_in(after)
        if any(old.get(field) != new.get(field) for field in BULKY):
            return "--type=json", "-p", _j(list(json_patch(before, after)))
        return "--type=merge", "-p", _j(merge_patch(before, after))

    @property
    def _target(self) -> str:
        return f"{self._owner.kind.lower()}/{self._owner.name}"

    def _here(self, *arguments: str) -> str:
        return self._call("-n", self._owner.namespace, *arguments)

    def _call(self, *arguments: str) -> str:
        return shlex.join([*self._kubectl, *arguments])


def _applies(change: Change, spec: Json) -> bool:
    before = deepcopy(spec)
    if change.edit:
        change.edit(spec)
    return spec != before


def _j(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
