"""A configuration that was written for scheduler-plugins' gangs."""

import pytest

from tests.config.files import args, plugins, profile

USUAL = profile(
    "plugins: {multiPoint: {enabled: [{name: Coscheduling}]},"
    " queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: '*'}]}},"
    " pluginConfig: [{name: Coscheduling, args: {permitWaitingTimeSeconds: 60}}]"
)


@pytest.mark.parametrize(
    "text",
    [
        USUAL,
        plugins("permit: {enabled: [{name: CoScheduling}]}"),
        args("Coscheduling", "permitWaitingTimeSeconds: 60"),
    ],
    ids=["everywhere", "at one point", "only its args"],
)
def test_one_refusal_says_all_that_has_to_change(refusal, text):
    message = refusal(text)
    assert "gangs are built in. Remove Coscheduling" in message
    assert "queueSort block" in message
    assert "args in pluginConfig" in message
    assert "permitWaitingTimeSeconds corresponds to scheduleTimeoutSeconds" in message
    assert "Did you mean" not in message


def test_what_the_refusal_asks_for_loads_with_gangs_and_the_timeout(load):
    configuration = load(args("GangScheduling", "scheduleTimeoutSeconds: 60"))
    [served] = configuration.profiles
    assert (served.gangs, served.gang_args.timeout, configuration.notices) == (True, 60, ())
