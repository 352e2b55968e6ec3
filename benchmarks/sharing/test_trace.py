"""Converting an archive in the source's format, and refusing what is no trace."""

import tarfile

import pytest

from benchmarks.sharing.trace import Job, TraceError, convert, read

HEADER = "submit,duration,gpus,team\n"


def test_an_archive_becomes_sorted_jobs_and_guarantees_of_whole_nodes(tmp_path):
    files = {"02": "w,9,600,4\nx,9,300,8\n", "01": "y,9,2400,1\n", "03": "z,5,1,1\n"}
    with tarfile.open(tmp_path / "raw.tar.gz", "w:gz") as tar:
        for number, rows in files.items():
            path = tmp_path / f"cluster{number}.csv"
            path.write_text(f"job_id,submission_time,duration,num_gpu\n{rows}")
            tar.add(path, f"raw-traces/{path.name}")
    convert(tmp_path / "raw.tar.gz", tmp_path / "itp")
    jobs, guarantees, _ = read(tmp_path / "itp")
    assert jobs == [
        Job(5, 1, 1, "c03"),
        Job(9, 2400, 1, "c01"),
        Job(9, 600, 4, "c02"),
        Job(9, 300, 8, "c02"),
    ]
    assert guarantees == {"c01": 8 * 58, "c02": 8 * 116, "c03": 8}


@pytest.mark.parametrize(
    ("jobs", "error"),
    [
        ("submit,duration,team\n1,600,a\n", "has no column 'gpus'"),
        (f"{HEADER}1,soon,1,a\n", "line 2: .*'soon'"),
        (f"{HEADER}1,600,1,b\n", "has no team 'b'"),
        (f"{HEADER}1,600,12,a\n", "part of one node or whole nodes"),
        (HEADER, "has no job to replay"),
    ],
)
def test_a_faulty_trace_is_refused_with_the_cause(tmp_path, jobs, error):
    (tmp_path / "guarantees.csv").write_text("team,gpus\na,8\n")
    (tmp_path / "jobs.csv").write_text(jobs)
    with pytest.raises(TraceError, match=error):
        read(tmp_path)
