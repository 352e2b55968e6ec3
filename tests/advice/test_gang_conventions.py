"""What `explain` and `simulate` say of each convention's gangs, their domains and their fields."""

import pytest
import yaml

from testkit import manifests as m
from testkit.conventions import (
    PREFERRED,
    RACK,
    REQUIRED,
    VOLCANO_GROUP,
    annotated,
    in_native_group,
    in_volcano_group,
    native_group,
    volcano_group,
)
from tests.advice.command import advise, berth, saved
from tests.advice.gang_files import CONVENTIONS, ONE_RACK, gpu_racks, labelled, native, of_volcano

SHORT, ROOMY = gpu_racks(a=6, b=5), gpu_racks(a=6, b=8)
NEAREST = "the best rack holds 6 of 8"


def members(count, group="g", task=None):
    return [in_volcano_group(m.pod(f"p{n}", gpu=4), group, task) for n in range(count)]


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_gang_goes_to_the_rack_that_holds_it(name, explain, tmp_path):
    api, files = CONVENTIONS[name]
    nodes = [f"b{n}" for n in range(8)]
    answer = explain(ROOMY, "-o json", file=files(8))
    gang = answer.json["gang"]
    assert (answer.status, gang["api"], gang["domains"]) == (0, api, {RACK: ["b"]})
    assert sorted(gang["placement"].values()) == nodes
    assert advise("simulate", tmp_path, files(8), "-o", "json", cluster=ROOMY).json["gangs"] == [
        {
            "namespace": "default", "name": "g", "api": api, "minMember": 8, "placed": 8,
            "pending": 0, "nodes": nodes, "domain": f"{RACK}=b", "domains": {RACK: ["b"]},
            "nearest": None,
        }
    ]  # fmt: skip


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_gang_that_no_rack_holds_is_told_how_near_it_came(name, explain, tmp_path):
    files = CONVENTIONS[name][1](8)
    text, gang = explain(SHORT, file=files), explain(SHORT, "-o json", file=files).json["gang"]
    assert text.status == 1
    assert "The best rack holds 6 of 8; two more nodes like a0 would do." in text.prose
    assert f"its gang is kept to {RACK}=a: they have b" in text.prose
    assert (gang["nearest"], gang["moreNodes"]) == (NEAREST, {"count": 2, "like": "a0"})

    def simulate(*flags):
        return advise("simulate", tmp_path, files, *flags, cluster=SHORT)

    assert f"default/g 0/8 {NEAREST}" in simulate().prose
    (row,) = simulate("-o", "json").json["gangs"]
    assert (row["placed"], row["pending"], row["nearest"]) == (0, 8, NEAREST)
    assert simulate("--add-nodes=2", "--like=a0").status == 0


def test_each_change_to_a_pod_group_that_is_offered_starts_the_gang(explain):
    job, group = of_volcano(8)
    _, *compromises = explain(SHORT, "-o json", file=[job, group]).json["fixes"]
    changes = [yaml.safe_load(fix["yaml"]) for fix in compromises if fix["compromise"]]
    assert changes == [
        {"networkTopology": ONE_RACK | {"highestTierAllowed": 2}},
        {"networkTopology": ONE_RACK | {"mode": "soft"}},
        {"minMember": 6},
    ]
    for change, placed in zip(changes, (8, 8, 6), strict=True):
        changed = group | {"spec": group["spec"] | change}
        assert explain(SHORT, "-o json", file=[job, changed]).json["workload"]["placed"] == placed


def test_a_misspelt_domain_is_corrected_and_not_given_up(explain, tmp_path):
    files = labelled(8, f"{RACK}k")
    (fix,) = explain(ROOMY, "-o json", file=files).json["fixes"]
    assert (yaml.safe_load(fix["yaml"]), fix["compromise"]) == ({REQUIRED: RACK}, False)
    simulated = advise("simulate", tmp_path, files, cluster=ROOMY).prose
    assert f"Hint: no node has the label {RACK}k" in simulated
    assert f"(did you mean {RACK}?)" in simulated


def test_a_preferred_domain_gives_way(explain):
    answer = explain(SHORT, "-o json", file=[m.job("t", 8, gpu=4, annotations={PREFERRED: RACK})])
    gang = answer.json["gang"]
    assert (answer.status, gang["domain"], gang["domains"]) == (0, None, {RACK: ["a", "b"]})


def test_a_job_with_a_domain_and_no_minimum_waits_whole(explain):
    answer = explain(SHORT, file=[m.job("t", 8, gpu=4, annotations={REQUIRED: RACK})])
    assert answer.status == 1
    assert "The best rack holds 6 of 8; two more nodes like a0 would do." in answer.prose
    assert "lower its parallelism from 8 to 6" in answer.prose


def test_a_deployment_with_a_domain_is_told_why_the_rest_wait(explain):
    deployment = m.deployment("t", 8, gpu=4)
    deployment["spec"]["template"]["metadata"]["annotations"] = {REQUIRED: RACK}
    answer = explain(SHORT, file=[deployment])
    assert answer.status == 1
    assert f"its gang is kept to {RACK}=a" in answer.prose
    assert "Add a node like a0." in answer.prose
    assert "give no minimum, so they start one by one" in answer.prose


def test_a_further_member_is_kept_to_its_peers_rack(explain):
    pods = [m.pod(f"p{n}", gpu=4, node=f"a{n}" if n < 2 else None) for n in range(3)]
    gang = [native_group("g", 2, topology=RACK), *(in_native_group(pod, "g") for pod in pods)]
    answer = explain([*gpu_racks(a=2, b=1), *gang], "p2", file=None)
    assert answer.status == 1
    assert f"b0: - its gang is kept to {RACK}=a" in answer.prose


UNHONOURED = {
    "spec.subGroupPolicy": of_volcano(2, subGroupPolicy=[{"name": "a"}]),
    "the tier 9": of_volcano(2, networkTopology={"highestTierAllowed": 9}),
    "spec.resourceClaims": native(2, resourceClaims=[{"name": "a", "resourceClaimName": "b"}]),
    "podset-slice-required-topology": [
        m.job("t", 2, gpu=4, annotations={"kueue.x-k8s.io/podset-slice-required-topology": RACK})
    ],
}


@pytest.mark.parametrize("field", UNHONOURED)
def test_a_field_that_cannot_be_honoured_is_named_by_every_command(field, explain, tmp_path):
    assert field in explain(ROOMY, "-o json", file=UNHONOURED[field]).json["gang"]["problem"]
    for command in ("explain", "simulate", "audit"):
        answer = advise(command, tmp_path, UNHONOURED[field], cluster=ROOMY)
        assert (answer.status, field in answer.prose) == (1, True), command


MINIMUM = {"scheduling.volcano.sh/group-min-member": "2"}
WITHOUT_EFFECT = {
    "spec.queue has no effect": of_volcano(2, queue="team"),
    "spec.priorityClassName has no effect": of_volcano(2, priorityClassName="high"),
    "only Volcano's controller reads": [annotated(m.job("t", 2, gpu=4), MINIMUM)],
    "does not work out how default-scheduler places such a gang": [
        m.job("t", 2, gpu=4, scheduler=None, schedulingGroup={"podGroupName": "g"}),
        native_group("g", 2),
    ],
}


@pytest.mark.parametrize("command", ["explain", "simulate"])
@pytest.mark.parametrize("words", WITHOUT_EFFECT)
def test_a_field_without_effect_gets_a_note(words, command, tmp_path):
    answer = advise(command, tmp_path, WITHOUT_EFFECT[words], "-o", "json", cluster=ROOMY)
    assert (answer.status, sum(words in note for note in answer.json["notes"])) == (0, 1)


def test_a_minimum_that_the_template_has_too_gets_no_note(tmp_path):
    job = annotated(m.job("t", 2, gpu=4, annotations=MINIMUM), MINIMUM)
    answer = advise("simulate", tmp_path, [job], "-o", "json", cluster=ROOMY).json
    assert (answer["notes"], answer["gangs"][0]["minMember"]) == ([], 2)


def test_a_task_that_has_no_pod_is_named(explain, tmp_path):
    gang = [volcano_group("g", 3, minTaskMember={"ps": 1, "w": 2}), *members(3, task="w")]
    answer = explain([*ROOMY, *gang], "pg/g -o json").json
    assert (answer["verdict"], answer["gang"]["lackingTasks"]) == ("WaitingForGang", {"ps": 1})
    assert answer["fixes"][0]["summary"].startswith("Create the 1 pod of task ps")
    simulated = advise("simulate", tmp_path, gang, cluster=ROOMY)
    assert "Hint: it lacks 1 pod of task ps." in simulated.prose


@pytest.mark.parametrize("files", [of_volcano, native])
def test_the_pod_group_that_is_written_out_starts_the_gang(files, explain):
    job, group = files(3)
    (fix,) = explain(ROOMY, "-o json", file=[job]).json["fixes"]
    written = yaml.safe_load(fix["yaml"])
    assert written["apiVersion"] == group["apiVersion"]
    answer = explain(ROOMY, "-o json", file=[job, written])
    assert (answer.status, answer.json["gang"]["minMember"]) == (0, 3)


def test_a_misspelt_annotation_is_corrected(explain):
    cluster = [*ROOMY, volcano_group("train", 1), *members(1, "trian")]
    fix = explain(cluster, "p0 -o json").json["fixes"][0]
    assert yaml.safe_load(fix["yaml"]) == {VOLCANO_GROUP: "train"}


def test_pod_groups_of_one_name_are_told_apart_by_their_api(explain):
    own = [native_group("g", 1), in_native_group(m.pod("own", gpu=4), "g")]
    cluster = [*ROOMY, volcano_group("g", 1), *members(1), *own]
    assert "ask for podgroup.scheduling.k8s.io/g or" in explain(cluster, "pg/g").err
    for api, pod in (("scheduling.k8s.io", "own"), ("scheduling.volcano.sh", "p0")):
        assert explain(cluster, f"podgroup.{api}/g -o json").json["pod"]["name"] == pod


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_snapshot_keeps_the_gang_and_its_domain(name, tmp_path):
    job, *group = CONVENTIONS[name][1](8)
    template = job["spec"]["template"]
    pods = [
        m.pod(f"p{n}") | template | {"metadata": template["metadata"] | {"name": f"p{n}"}}
        for n in range(8)
    ]
    taken = berth("snapshot", "--cluster", saved(tmp_path / "all.yaml", [*SHORT, *group, *pods]))
    flags = "--cluster", saved(tmp_path / "snapshot.json", taken.out), "-o", "json"
    assert berth("explain", "podgroup/g", *flags).json["gang"]["nearest"] == NEAREST
    assert {each["id"] for each in berth("audit", *flags).json["findings"]} == {
        "gang-without-domain"
    }


def test_the_hint_of_a_member_that_is_kept_to_its_peers_rack(tmp_path):
    placed = in_native_group(m.pod("p0", node="a0"), "g")
    new = in_native_group(m.pod("p1", nodeSelector={RACK: "b"}), "g")
    cluster = [*gpu_racks(a=1, b=2), native_group("g", 1, topology=RACK), placed]
    (pod,) = advise("simulate", tmp_path, [new], "-o", "json", cluster=cluster).json["pods"]
    assert pod["message"].endswith(
        "Hint: the pod must join its gang in one rack, which rules out every node that it selects."
    )


@pytest.mark.parametrize(
    ("name", "patched"),
    [
        ("Volcano", ['"highestTierAllowed":2', '"mode":"soft"', '"minMember":6']),
        ("Kubernetes 1.37", ['"minCount":6']),
        ("Kubernetes 1.36", []),
    ],
)
def test_a_stored_pod_group_gets_commands_for_what_can_change(name, patched, explain):
    api, files = CONVENTIONS[name]
    _, group = files(8)
    group["metadata"] |= {"uid": "1", "resourceVersion": "7"}
    mark = in_volcano_group if name == "Volcano" else in_native_group
    pods = (mark(m.pod(f"p{n}", gpu=4), "g") for n in range(8))
    fixes = explain([*SHORT, group, *pods], "pg/g -o json").json["fixes"]
    commands = [fix["command"] for fix in fixes if fix["command"]]
    for command, field in zip(commands, patched, strict=True):
        assert f"patch podgroup.{api}/g " in command
        assert '"resourceVersion":"7"' in command
        assert field in command
