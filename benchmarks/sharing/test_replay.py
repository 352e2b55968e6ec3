"""The replay counts right on traces whose outcome is worked out by hand."""

import pytest

from benchmarks.sharing import report
from benchmarks.sharing.figures import figures_of
from benchmarks.sharing.replay import Replay, ReplayError
from benchmarks.sharing.trace import Job, Trace
from scheduler.engine.instructions import Bind

#: Team a's gang borrows both nodes. Team b comes 200 s after the gang's first checkpoint.
BORROWED = Trace(
    [Job(0, 4000, 16, "a"), Job(2000, 600, 1, "b"), Job(10_000, 600, 8, "a")],
    {"a": 8, "b": 8},
    nodes=2,
)
WORK = 16 * 4000 + 600 + 8 * 600


def replayed(trace, *, queues, seed=1):
    replay = Replay(trace, queues=queues, seed=seed).run()
    return [each.waits for each in replay.jobs], figures_of(replay, trace)


def test_without_queues_a_job_waits_for_the_borrower_to_finish():
    waits, figures = replayed(BORROWED, queues=False)
    assert waits == [[0], [2000], [0]]
    assert figures["within_p99"] == pytest.approx(2000 / 60)
    assert figures["allocated"] == pytest.approx(100 * (16 * 4000 + 600) / (16 * 10_000))
    assert (figures["lost"], figures["evictions"]) == (0, 0)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_victim_keeps_its_gpus_for_the_grace_period_and_resumes_from_its_checkpoint(seed):
    waits, figures = replayed(BORROWED, queues=True, seed=seed)
    assert waits == [[0, 630], [30], [0]]
    assert figures == pytest.approx(
        {
            "jobs": 3,
            "within": 2,
            "within_p99": 0.5,
            "mean": 660 / 3 / 60,
            "big_mean": 630 / 2 / 60,
            "big_p99": 630 / 60,
            "big_within": 1,
            "big_within_long": 0,
            "big_within_longest": 0,
            "allocated": 100 * (16 * (2030 + 2200) + 600) / (16 * 10_000),
            "lost": 100 * 16 * 230 / WORK,
            "evictions": 1,
        }
    )


def test_a_job_is_within_if_its_teams_unfinished_jobs_fit_the_guarantee():
    jobs = [Job(0, 100, 4, "a"), Job(50, 100, 1, "a"), Job(100, 100, 2, "a")]
    replay = Replay(Trace(jobs, {"a": 4}, nodes=1), queues=True, seed=1).run()
    assert [each.within for each in replay.jobs] == [True, False, True]


def test_a_job_that_never_starts_fails_the_run():
    with pytest.raises(ReplayError, match="job-0 never finishes"):
        replayed(Trace([Job(1, 600, 16, "a")], {"a": 8}, nodes=1), queues=True)


def test_an_overbooked_node_fails_the_run():
    replay = Replay(Trace([Job(1, 600, 8, "a")] * 2, {"a": 8}, nodes=2), queues=False, seed=1)
    step = replay.engine.step
    replay.engine.step = lambda seconds: [Bind(b.pod, "node-0", b.attempt) for b in step(seconds)]
    with pytest.raises(ReplayError, match="node-0 is overbooked"):
        replay.run()


def test_the_table_says_which_targets_are_missed():
    results = [
        {"policy": policy, **replayed(BORROWED, queues=policy == report.WITH)[1]}
        for policy in report.POLICIES
    ]
    table = report.table(results)
    assert "| Their wait: p99 | 33.3 min | 0.5 min | 2 min at most: met |" in table
    assert "| Work lost | 0.00% | 5.30% | 0.5% at most: **missed** |" in table
