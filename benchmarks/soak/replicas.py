"""Two replicas of Berth with its default settings, kept running as a Deployment would."""

import time

from benchmarks.usage import anonymous_mib
from testkit.berth import Berth, holder

_TAKES_OVER_WITHIN = 60


class Replicas:
    def __init__(self, cluster):
        #: From each signal until the next leader was ready.
        self.failovers = []
        self.faults = []
        self._cluster = cluster
        self._leader = Berth(cluster).leading()
        self._standby = Berth(cluster).ready()
        self._all = [self._leader, self._standby]
        self._holder = holder(cluster)

    def sample_for(self, seconds):
        """Return the leader's memory, each second."""
        samples, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self._replace_those_that_ended():
                self._await_a_leader()
            elif holder(self._cluster) != self._holder:
                self.faults.append("the leader lost its Lease")
                self._await_a_leader()
            else:
                samples.append(anonymous_mib(self._leader.process))
            time.sleep(1)
        return samples

    def fail_over(self, *, kill):
        started, old = time.monotonic(), self._leader.process
        old.kill() if kill else old.stop()
        self._leader, self._standby = self._standby, self._start()
        self._await_a_leader()
        self.failovers.append((started, time.monotonic()))

    def errors(self):
        return [line for each in self._all for line in each.log.splitlines() if " ERROR " in line]

    def _start(self):
        self._all.append(Berth(self._cluster))
        return self._all[-1]

    def _replace_those_that_ended(self):
        """Return whether there were any."""
        before = pair = self._leader, self._standby
        for process in (replica.process for replica in pair):
            if (status := process.popen.poll()) is not None:
                self.faults.append(f"a replica ended with status {status}: {process.log_tail(1)}")
                pair = tuple(self._start() if r.process is process else r for r in pair)
        self._leader, self._standby = pair
        return pair != before

    def _await_a_leader(self):
        deadline = time.monotonic() + _TAKES_OVER_WITHIN
        while time.monotonic() < deadline:
            self._replace_those_that_ended()
            for one, other in ((self._leader, self._standby), (self._standby, self._leader)):
                if one.metric("berth_leader") and one.get("/readyz")[0] == 200:
                    self._leader, self._standby = one, other
                    self._holder = holder(self._cluster)
                    return
            time.sleep(0.25)
        self.faults.append(f"no replica led within {_TAKES_OVER_WITHIN} s")
