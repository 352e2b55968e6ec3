"""A generated history of a cluster with devices, with kube-scheduler's verdicts along the way."""

import random

from testkit import generate
from testkit.engine import HEADER
from tests.conformance.devices.reference import running_device_reference
from tests.conformance.recording import Recorder, Recording

#: Changes come in bursts, which share a barrier.
_PODS_A_BURST, _EVENTS_A_BURST = 8, 5
# Scores are not compared, and this one can end an attempt in an error.
_OFF = {"disabled": [{"name": "NodeAffinity"}]}
_PROFILE = {"schedulerName": "berth", "plugins": {"preScore": _OFF, "score": _OFF}}


def record_devices(seed, pods, progress=iter):
    """Ask the reference about so many pods. `progress` may wrap the range that counts them."""
    recording = Recording(seed, HEADER | {"profiles": [_PROFILE]})
    world = generate.DeviceWorld(random.Random(seed))
    with running_device_reference(recording.configuration) as reference:
        recorder = Recorder(reference, recording)
        recorder.apply(world.populate())
        for number in progress(range(pods)):
            for _ in range(0 if number % _PODS_A_BURST else _EVENTS_A_BURST):
                recorder.apply(world.churn())
            recorder.refresh()
            arrival = world.arrival("berth")
            recorder.ask(arrival)
            claims = (change.manifest for change in arrival if change.kind == "ResourceClaim")
            recorder.apply(generate.Change("delete", claim) for claim in claims)
    return recording
