"""From checked changes to what a person pastes: a patch, a kubectl command, a piece of YAML."""

import json
import shlex
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import yaml

from scheduler.advice.fixes.case import Setting
from scheduler.advice.fixes.change import Change
from scheduler.advice.fixes.fix import Fix
from scheduler.advice.fixes.handling import ungate
from scheduler.advice.fixes.patches import json_patch, merge_patch
from scheduler.advice.manifests.controllers import TEMPLATE_PATHS
from scheduler.advice.snapshot import Json
from scheduler.model.pod import Pod

#: Lists that hold much besides what a fix changes, so that a merge patch would repeat it all.
_BULKY = ("containers", "initContainers", "volumes")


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
        before = self._owner.load()
        after = deepcopy(before)
        # An edit misses the template where admission, or an older template, gave the pod the field.
        missed = [change for change in edits if not _applies(change, self._spec_in(after))]
        steps = self._steps(before, after, missed, retired) if edits or retired else _Steps([])
        if steps.commands is not None and not all(change.arguments for change in others):
            steps = _Steps(None)
        commands = [*(self._call(*change.arguments) for change in others), *(steps.commands or ())]
        manifest = self._subject.manifest
        patched = edited(manifest, edits)
        old, new = (manifest, patched) if missed else map(self._template_in, (before, after))
        return Fix(
            summary=" ".join(
                filter(None, (f"{words[0].upper()}{words[1:]}.", outcome, steps.note))
            ),
            # A patch promises that the pod is then bound, with nothing else done.
            pod_patch=merge_patch(manifest, patched) if len(edits) == len(changes) else None,
            command=None if steps.commands is None else " && ".join(commands),
            snippet=_snippet(old["spec"], new["spec"]) if edits else None,
        )

    def _template_in(self, owner: Json) -> Json:
        for key in TEMPLATE_PATHS.get(self._owner.kind, ()):
            owner = owner[key]
        return owner

    def _spec_in(self, owner: Json) -> Json:
        spec: Json = self._template_in(owner)["spec"]
        return spec

    def _steps(
        self, before: Json, after: Json, missed: Sequence[Change], retired: Pod | None
    ) -> _Steps:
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
            return _Steps(None, "A Job's template is immutable, so create the Job anew.")
        if owner.kind == "Pod":
            return self._for_a_bare_pod(before, after)
        return self._for_a_controller(before, after, retired)

    def _for_a_controller(self, before: Json, after: Json, retired: Pod | None) -> _Steps:
        kind, waiting, note = self._owner.kind, self._setting.waiting, ""
        if retired and kind == "Deployment":
            # Waiting replicas count as unavailable already.
            running = len(self._setting.replicas)
            unavailable = max(0, before["spec"].get("replicas", 1) - running) + 1
            if (strategy := after["spec"].setdefault("strategy", {})).get("type") != "Recreate":
                strategy.setdefault("rollingUpdate", {})["maxUnavailable"] = unavailable
                note = f"The command sets maxUnavailable to {unavailable}."
        commands = [self._here("patch", self._target, *self._patch(before, after))]
        on_delete = before["spec"].get("updateStrategy", {}).get("type") == "OnDelete"
        if on_delete or kind in ("StatefulSet", "ReplicaSet", "ReplicationController"):
            # These do not replace a Pending pod by themselves.
            if names := [pod.name for pod in (*waiting, *([retired] if retired else ()))]:
                commands.append(self._here("delete", "pod", *names))
        elif kind == "CronJob":
            note = "The command mends the next Job, not this one."
        return _Steps(commands, note)

    def _for_a_bare_pod(self, before: Json, after: Json) -> _Steps:
        operations = list(json_patch(before, after))
        if all(o["path"] in ("/spec/tolerations/-", "/spec/schedulingGates") for o in operations):
            return _Steps([self._here("patch", self._target, "--type=json", "-p", _j(operations))])
        if "atchLabelKeys" in _j(before["spec"]):
            # As stored, it has these merged into its selectors, which the API server then refuses.
            return _Steps(None, "That field is immutable, so create the pod anew.")
        pipeline = (
            self._here("get", self._target, "-o", "json"),
            self._call("patch", "--local", "-f", "-", "-o", "json", *self._patch(before, after)),
            self._call("replace", "--force", "-f", "-"),
        )
        note = "That field is immutable, so the command deletes the pod and creates it anew."
        return _Steps([" | ".join(pipeline)], note)

    def _patch(self, before: Json, after: Json) -> tuple[str, ...]:
        old, new = self._spec_in(before), self._spec_in(after)
        if any(old.get(field) != new.get(field) for field in _BULKY):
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


def _snippet(old: Json, new: Json) -> str:
    """The fields that change, whole. Of a container or a volume, just the name and what changes."""
    changed: Json = {}
    removed = "".join(f"# Remove {field}.\n" for field in old if field not in new)
    for field in (field for field in new if new[field] != old.get(field)):
        changed[field] = new[field]
        if field in _BULKY:
            changed[field] = [
                {"name": now["name"], **{key: now.get(key) for key in merge_patch(was, now)}}
                for was, now in zip(old[field], new[field], strict=True)
                if was != now
            ]
    # Through JSON, or an object that occurs twice would come out as an alias.
    return removed + (yaml.safe_dump(json.loads(_j(changed)), sort_keys=False) if changed else "")


def _j(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
