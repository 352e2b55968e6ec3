"""Scheduler names, the Lease, and keeping out of kube-scheduler's way."""

import pytest

from scheduler.config.load import load_configuration, parse_configuration
from scheduler.model.errors import UserError
from tests.config.files import HEADER, election, top

NO_SCORES = "plugins: {score: {disabled: [{name: '*'}]}}"
SEVERAL = top(f"profiles: [{{schedulerName: web}}, {{schedulerName: batch, {NO_SCORES}}}]")
UPSTREAM = top("profiles: [{schedulerName: default-scheduler}]")


def names(configuration):
    return [profile.scheduler_name for profile in configuration.profiles]


def test_with_no_file_berth_has_its_own_name_and_lease_and_no_rate_limit(load):
    configuration = load_configuration(None)
    assert configuration == parse_configuration() == load(HEADER)
    assert names(configuration) == ["berth"]
    assert configuration.leader_election.lease_name == "berth"
    assert configuration.client_connection.qps is None
    assert configuration.notices == ()


def test_each_flag_gets_a_default_profile_and_the_first_names_the_lease():
    configuration = load_configuration(None, scheduler_names=["b", "a", "b"])
    assert names(configuration) == ["b", "a"]
    assert configuration.leader_election.lease_name == "b"


def test_an_unnamed_profile_is_served_under_each_flag(load):
    configuration = load(top(f"profiles: [{{{NO_SCORES}}}]"), scheduler_names=["a", "b"])
    assert [(p.scheduler_name, p.scorers) for p in configuration.profiles] == [("a", ()), ("b", ())]
    assert configuration.notices == ()


def test_the_flag_renames_a_lone_profile_and_says_so(load):
    configuration = load(UPSTREAM, scheduler_names=["berth"])
    assert names(configuration) == ["berth"]
    (notice,) = configuration.notices
    assert '"default-scheduler" is not served: --scheduler-name renames it to berth' in notice


def test_the_flag_chooses_among_several_profiles_and_says_which_are_left(load):
    configuration = load(SEVERAL, scheduler_names=["batch"])
    assert [(p.scheduler_name, p.scorers) for p in configuration.profiles] == [("batch", ())]
    assert configuration.leader_election.lease_name == "batch"
    (notice,) = configuration.notices
    assert 'profiles[0]: "web" is not served' in notice


def test_naming_every_profile_changes_nothing(load):
    assert load(SEVERAL, scheduler_names=["batch", "web"]) == load(SEVERAL)


def test_a_flag_that_names_none_of_several_profiles_is_refused(refusal):
    assert refusal(SEVERAL, scheduler_names=["bacth"]) == (
        'profiles: --scheduler-name bacth is none of web, batch. Did you mean "batch"?'
    )


@pytest.mark.parametrize("name", ["", "a,b", "a\nb", "x" * 64])
def test_a_malformed_flag_is_refused(name):
    with pytest.raises(UserError, match=r'^--scheduler-name: ".*" is not a valid name'):
        parse_configuration(scheduler_names=[name])


@pytest.mark.parametrize(
    ("name", "lease"), [("gpu.v2", "gpu.v2"), ("example.com/My_GPUs", "example-com-my-gpus")]
)
def test_the_lease_gets_a_name_that_the_api_server_takes(name, lease):
    assert parse_configuration(scheduler_names=[name]).leader_election.lease_name == lease


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (UPSTREAM, []),
        (top("profiles: [{schedulerName: a}, {schedulerName: default-scheduler}]"), []),
        (HEADER, ["a", "default-scheduler"]),
        (election("resourceName: kube-scheduler"), []),
        (HEADER, ["kube-scheduler"]),
        (HEADER, ["Kube_Scheduler"]),
    ],
)
def test_kube_schedulers_name_and_lease_need_the_take_over_flag(load, refusal, text, flags):
    assert "pass --take-over-default-scheduler" in refusal(text, scheduler_names=flags)
    assert load(text, scheduler_names=flags, take_over=True).profiles


def test_a_lease_that_is_never_taken_needs_no_flag(load):
    off_in_file = load(election("resourceName: kube-scheduler, leaderElect: false"))
    assert off_in_file == load(election("resourceName: kube-scheduler"), leader_elect=False)
    assert not off_in_file.leader_election.enabled


def test_half_a_take_over_is_pointed_out(load):
    lease = "leaderElection: {resourceName: kube-scheduler}"
    (name_only,) = load(UPSTREAM, take_over=True).notices
    assert "kube-scheduler must not be running" in name_only
    (lease_only,) = load(top(lease), take_over=True).notices
    assert "add --scheduler-name default-scheduler" in lease_only
    assert load(UPSTREAM + lease, take_over=True).notices == ()
