"""The rules of Queues, slowly and in plain manifests, for pods with whole cpus and GPUs."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from testkit import manifests as m
from testkit.oracle import labels
from testkit.stage import gang_of, is_terminating, name_of, node_of, priority_of


def requests(pod):
    asked = pod["spec"]["containers"][0]["resources"].get("requests", {})
    return Counter({name: int(amount) for name, amount in asked.items()})


def is_ours(pod):
    return pod["spec"]["schedulerName"] == "berth"


def started(pod):
    time = pod.get("status", {}).get("startTime")
    return datetime.fromisoformat(time).timestamp() if time else math.inf


def place_in_walk(pod):
    return is_ours(pod), -priority_of(pod), started(pod), name_of(pod)


@dataclass
class QueueOracle:
    """All are by name. `pods` are the placed ones, of which `victims` were ordered evicted."""

    queues: dict
    nodes: dict
    pods: dict
    victims: set

    def team_of(self, pod):
        namespace = pod["metadata"]["namespace"]
        by_age = sorted(self.queues.values(), key=lambda q: q["metadata"]["creationTimestamp"])
        for wanted in (namespace, "*"):
            for queue in (each for each in by_age if wanted in each["spec"]["namespaces"]):
                return name_of(queue)
        return None

    def quotas(self, team):
        return self.queues[team]["spec"].get("quotas", [])

    def pool_of(self, team, node_name):
        """The index of the quota, or None."""
        for index, quota in enumerate(self.quotas(team) if node_name in self.nodes else []):
            if quota.get("nodeSelector", {}).items() <= labels(self.nodes[node_name]).items():
                return index
        return None

    def limit(self, team, pool):
        return {} if pool is None else self.quotas(team)[pool].get("limit", {})

    def guarantee(self, team, pool):
        """GPUs that a team is guaranteed in one pool count as guaranteed zero in its others."""

        def stated(index):
            figures, limit = self.quotas(team)[index].get("guaranteed", {}), self.limit(team, index)
            return {name: min(n, limit.get(name, n)) for name, n in figures.items()}

        anywhere = any(stated(index).get(m.GPU) for index in range(len(self.quotas(team))))
        return ({m.GPU: 0} if anywhere else {}) | ({} if pool is None else stated(pool))

    def of_team(self, team, *, leaving=False):
        pods = [pod for pod in self.pods.values() if self.team_of(pod) == team]
        return [p for p in pods if leaving or not (is_terminating(p) or name_of(p) in self.victims)]

    def charge(self, team, pods):
        """By pool and resource."""
        total = Counter()
        for pod in pods:
            pool = self.pool_of(team, node_of(pod))
            total.update({(pool, name): n for name, n in requests(pod).items()})
        return total

    def fits(self, figures, team, job, beside):
        """Whether a job stays within `limit` or `guarantee`, in all that it asks for."""
        asked, others = self.charge(team, job), self.charge(team, beside)
        return all(
            n + others[pool, name] <= figures(team, pool).get(name, math.inf)
            for (pool, name), n in asked.items()
        )

    def draws(self, team, job):
        return any(self.guarantee(team, pool).get(name) for pool, name in self.charge(team, job))

    def is_entitled(self, team, job, beside):
        return self.draws(team, job) and self.fits(self.guarantee, team, job, beside)

    def jobs(self, team):
        """Yield each running job's place in the walk, its pods, and for a spare, its gang's job."""
        pods = sorted(self.of_team(team), key=place_in_walk)
        for gang in {gang_of(pod) for pod in pods} - {None}:
            members = [pod for pod in pods if gang_of(pod) == gang]
            needed = members[: int(labels(members[0])["berth/min-member"])]
            first = min(place_in_walk(pod)[2:] for pod in needed)
            place = True, -min(map(priority_of, needed)), *first
            yield (place, 0), needed, None
            for pod in members[len(needed) :]:
                yield (max(place, place_in_walk(pod)), 1), [pod], needed
        yield from (((place_in_walk(p), 0), [p], None) for p in pods if not gang_of(p))

    def covered(self, team):
        """Return the names of a team's covered pods."""
        taken, covered, too_large = [], set(), []
        for _, job, needed in sorted(self.jobs(team), key=lambda each: each[0]):
            fits = self.fits(self.guarantee, team, job, taken) and needed not in too_large
            too_large += [] if fits else [job]
            if fits and self.draws(team, job):
                covered.update(map(name_of, job + (needed or [])))
            if name_of(job[0]) in covered or not is_ours(job[0]):
                taken += job
        return covered
