"""A generated history of a cluster, with kube-scheduler's verdicts along the way."""

import random

import msgspec

from testkit import generate
from testkit.generate import stateful
from testkit.reference.kube_scheduler import running_reference
from testkit.reference.verdict import Verdict
from tests.conformance.read_only import running_read_only_reference
from tests.conformance.refresher import Refresher

# Every so many pods all nodes are replaced, and the configuration has another round of profiles.
_ERA = 1000


class Fact(msgspec.Struct, frozen=True, tag=True):
    """An object as the API server stored it."""

    kind: str
    data: msgspec.Raw
    gone: bool = False


class Question(msgspec.Struct, frozen=True, tag=True):
    pod: msgspec.Raw
    verdict: Verdict


class Recording(msgspec.Struct):
    seed: int
    configuration: dict
    steps: list[Fact | Question] = msgspec.field(default_factory=list)

    @property
    def verdicts(self):
        return [step.verdict for step in self.steps if isinstance(step, Question)]


class Recorder:
    """Passes changes and questions to the reference, and keeps what comes back."""

    def __init__(self, reference, recording):
        self._reference = reference
        self._steps = recording.steps
        self._refresher = Refresher()
        self._steps += [Fact(stored["kind"], _raw(stored)) for stored in reference.furniture]

    def apply(self, changes):
        for change in changes:
            stored = self._reference.apply(change)
            self._steps.append(Fact(change.kind, _raw(stored), change.gone))
            self._refresher.see(stored, change.gone)

    def refresh(self):
        """Bring up to date what kube-scheduler lets go stale and Berth does not."""
        self.apply(self._refresher.touches())

    def ask(self, arrival):
        *preparations, release = arrival
        for change in preparations:
            if change.kind == "Pod":
                self._reference.apply(change)  # It is not placed, so it is no fact for a cluster.
            else:
                self.apply([change])
        pod, verdict = self._reference.ask(release)
        self._steps.append(Question(_raw(pod), verdict))
        self._refresher.see_visit(pod, verdict.feasible)
        return verdict


def record(seed, pods, progress=iter):
    """Ask the reference about so many pods. `progress` may wrap the range that counts them."""
    rng = random.Random(seed)
    recording = Recording(seed, generate.configuration(rng, rounds=1 + pods // _ERA))
    default, *varied = (p["schedulerName"] for p in recording.configuration["profiles"])
    world = generate.World(rng)
    with running_reference(recording.configuration) as reference:
        recorder = Recorder(reference, recording)
        recorder.apply(world.found())
        for number in progress(range(pods)):
            if number % _ERA == 0:
                recorder.apply(world.remove_all_nodes())
            elif number % _ERA == 1:
                recorder.apply(world.populate())
            else:
                for _ in range(rng.choice((0, 1, 1, 3))):
                    recorder.apply(world.churn())
            recorder.refresh()
            recorder.ask(world.arrival(default if rng.random() < 0.3 else rng.choice(varied)))
    return recording


def record_stateful(seed, pods, progress=iter):
    """Likewise, in a full cluster with volumes, priorities and disruption budgets."""
    rng = random.Random(seed)
    recording = Recording(seed, stateful.configuration())
    world = generate.StatefulWorld(rng)
    with running_read_only_reference(recording.configuration) as reference:
        recorder = Recorder(reference, recording)
        recorder.apply(world.populate())
        for _ in progress(range(pods)):
            # In bursts, which share one barrier.
            for _ in range(rng.choice((0, 0, 0, 5))):
                recorder.apply(world.churn())
            profile = "berth" if rng.random() < 0.85 else rng.choice(list(stateful.LACKING))
            recorder.ask(world.arrival(profile))
    return recording


def _raw(manifest):
    # It is half of the object, and no scheduler reads it.
    manifest["metadata"].pop("managedFields", None)
    return msgspec.Raw(msgspec.json.encode(manifest))
