"""On generated clusters, the real API server takes every `podPatch` and kube-scheduler binds it."""

from random import Random

import jsonpatch
import pytest

from scheduler.config.load import parse_configuration
from scheduler.explain.as_text import explanation_lines
from scheduler.explain.explainer import Explainer
from scheduler.explain.questions import about_files, about_pod
from scheduler.model.taints import reserves_a_pool
from scheduler.model.wire import Taint
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.view import ClusterView, Policy
from testkit import generate
from testkit.generate.changes import Change, merged
from testkit.planted import HEADER
from testkit.reference.kube_scheduler import running_reference

CONFIGURATION = HEADER | {"profiles": [{"schedulerName": "berth"}]}


def answers(objects, written, stored):
    """The fixes for the pod as the API server stores it, and as its author's file has it."""
    policy = Policy(parse_configuration(CONFIGURATION), "the test's")
    for in_a_file in (False, True):
        snapshot = Snapshot(map(Manifest.of, objects if in_a_file else [*objects, stored]))
        if in_a_file:
            metadata = {"namespace": "default"} | written["metadata"]
            [question] = about_files(snapshot, [Manifest.of(written | {"metadata": metadata})])
        else:
            question = about_pod(snapshot, Manifest.of(stored))
        explanation = Explainer(ClusterView(snapshot, policy)).explain(question)
        assert list(explanation_lines(explanation))
        yield from explanation.fixes


def patches_tried(seed, pods):
    world, tried = generate.World(Random(seed), 6), 0
    with running_reference(CONFIGURATION) as reference:
        objects = [reference.apply(change) for change in world.populate()]
        objects = {(o["kind"], *map(o["metadata"].get, ("namespace", "name"))): o for o in objects}
        objects = [o for o in objects.values() if not o["metadata"].get("deletionTimestamp")]
        for _ in range(pods):
            written = world.pod("berth")
            stored, verdict = reference.ask(Change("create", written))
            if verdict.feasible or verdict.error:
                continue
            for fix in answers(objects, written, stored):
                if not fix.pod_json_patch or "preempts" in fix.summary:
                    continue
                mended = jsonpatch.apply_patch(written, fix.pod_json_patch)
                mended = merged(mended, {"metadata": {"name": f"try-{tried}"}})
                tried += 1
                assert reference.ask(Change("create", mended))[1].feasible, (written, fix)
                had = stored["spec"]["tolerations"] + written["spec"].get("tolerations", [])
                for new in (t for t in mended["spec"].get("tolerations", ()) if t not in had):
                    assert reserves_a_pool(Taint(new["key"], new.get("effect", ""))), fix
    return tried


@pytest.mark.parametrize("seed", [0])
def test_every_patch_gets_the_authors_own_manifest_bound(seed):
    assert patches_tried(seed, 60) > 20
