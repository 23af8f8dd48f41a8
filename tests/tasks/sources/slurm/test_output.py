"""What real Slurm versions printed. Expected values are read off the files by eye."""

import csv
import json
import subprocess
import time
from datetime import UTC, datetime

import pytest

from tasks.sources.errors import SourceError
from tasks.sources.slurm import fields, text_output
from tasks.sources.slurm.commands import read_saved
from tests.rigs.slurm import JOB_MAP

VERSIONS = ("22.05", "24.11", "26.05")
# Name, state, and GPU indices by node.
QUEUE = {
    "1": ("train2gpu", "RUNNING", 2, {"n1": [0, 1]}),
    "2": ("multinode", "RUNNING", 4, {"n1": [2, 3], "n2": [0, 1]}),
    "3": ("fails", "FAILED", 1, {}),
    "4": ("arr", "PENDING", 1, {}),
    "5": ("pending", "PENDING", 8, {}),
    "6": ("arr", "RUNNING", 1, {"n2": [2]}),
    "7": ("arr", "RUNNING", 1, {"n2": [3]}),
}


@pytest.fixture(autouse=True)
def _in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(params=VERSIONS)
def captures(request, shared):
    return shared / f"rigs/captures/slurm-{request.param}"


def jobs_in(path):
    return {job.id: job for job in read_saved(path.read_text()).jobs}


def seconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def test_every_form_of_the_queue_tells_the_same_jobs(captures):
    text = jobs_in(captures / "scontrol-show-job-d.txt")

    expected = dict(QUEUE)
    if captures.name.endswith("24.11"):
        expected["6"], expected["7"] = QUEUE["7"], QUEUE["6"]
    assert {id: (j.name, j.state, j.gpus, j.gpu_indices) for id, j in text.items()} == expected
    assert [text[id].array_id for id in "4671"] == ["4_[2-3]", "4_0", "4_1", ""]
    assert (text["3"].exit_code, text["3"].ended) == (3, text["3"].started)
    assert (text["5"].reason, text["5"].started, text["1"].ended) == ("Priority", None, None)
    assert jobs_in(captures / "scontrol-show-job-d-oneline.txt") == text
    for path in [*captures.glob("squeue*.json"), *captures.glob("scontrol-show-job.json")]:
        found = jobs_in(path)
        assert "1" in found
        assert found == {id: text[id] for id in found}
    with (captures / "squeue.txt").open() as table:
        shown = {
            row["JOBID"]: (row["STATE"], fields.hosts(row["NODELIST"]))
            for row in csv.DictReader(table, delimiter="|")
        }
    assert shown == {j.array_id or id: (j.state, j.nodes) for id, j in text.items() if id != "3"}


def test_accounting_gives_outcomes_and_leaves_out_steps(captures):
    text, document = jobs_in(captures / "sacct.txt"), jobs_in(captures / "sacct.json")

    outcomes = {id: (job.state, job.exit_code, job.nodes, job.gpus) for id, job in text.items()}
    assert outcomes == {
        "1": ("RUNNING", 0, ["n1"], 2),
        "2": ("CANCELLED", 0, ["n1", "n2"], 4),
        "3": ("FAILED", 3, ["n2"], 1),
        "5": ("PENDING", 0, [], 0),
    }
    for id in "123":
        facts = ("name", "state", "nodes", "gpus", "submitted", "started", "ended")
        assert [getattr(document[id], f) for f in facts] == [getattr(text[id], f) for f in facts]
    assert document["3"].exit_code == (None if captures.name.endswith("22.05") else 3)
    assert (document["6"].array_id, document["5"].gpus) == ("4_0", 8)


def test_every_form_of_the_nodes_tells_the_same(captures):
    for path in [
        captures / "scontrol-show-node-d.txt",
        captures / "sinfo.json",
        *captures.glob("scontrol-show-node.json"),
    ]:
        nodes = read_saved(path.read_text()).nodes
        assert [(n.name, n.state, n.gpus, n.cpus, n.memory_bytes, n.partitions) for n in nodes] == [
            (name, "mixed", 4, 8, 8000 * 2**20, ["gpu"]) for name in ("n1", "n2")
        ], path.name
        assert path.name == "sinfo.json" or {n.address for n in nodes} == {"127.0.0.1"}
    rows = [line.split() for line in (captures / "sinfo.txt").read_text().splitlines()[1:]]
    assert [(n.name, n.state, n.gpus) for n in nodes] == [
        (r[0], r[1], fields.gres_gpus(r[2])[0]) for r in rows
    ]


def test_large_sites_scontrol_output(shared):
    real = shared / "exporters/real"
    (job,) = jobs_in(real / "scontrol-multi-node.txt").values()
    assert job.nodes == [f"node{n}" for n in (1433, 1787, 1795, 1854, 1889, 1890, 1968, 1969)]
    assert job.gpu_indices == {node: list(range(8)) for node in job.nodes}
    assert (job.gpus, job.user, job.account, job.partition) == (
        64,
        "test_username",
        "test_account",
        "learn",
    )
    # Its EndTime is only its limit.
    assert (job.started, job.ended) == (seconds("2024-11-12T17:52:38"), None)
    for name, array_id in [
        ("some-gpus", "30185_28"),
        ("unique-entries", "30185_28"),
        ("main-array-job", "30185_[28-59%100]"),
    ]:
        jobs = jobs_in(real / f"scontrol-{name}.txt")
        first = jobs["30214"]
        assert (first.array_id, first.gpu_indices, first.gpu_counts) == (
            array_id,
            {"node1751": [0, 1, 2, 3]},
            {"node1751": 8},
        )
        if name != "some-gpus":
            assert jobs["31214"].gpu_indices == {"node1751": [5, 6, 7]}


def test_large_sites_sacct_output(shared):
    real = shared / "exporters/real"
    for name, rows in [("finished", 68), ("running", 10)]:
        output = (real / f"sacct-{name}.txt").read_text()
        assert len(list(text_output.accounting_rows(output))) == rows
        assert read_saved(output).jobs == [], "They hold steps only."
    jobs = jobs_in(real / "sacct-multiline-field.txt")
    assert {
        id: (j.state, j.exit_code, j.gpus, len(j.nodes), j.ended) for id, j in jobs.items()
    } == {
        "201729": ("FAILED", 6, 1024, 128, seconds("2023-01-16T01:04:26")),
        "201844": ("REQUEUED", 0, 256, 32, seconds("2023-01-16T07:31:52")),
    }


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu:a100:3(IDX:0,2-3)", (3, [0, 2, 3])),
        ("gpu:2(IDX:0-1),nic:1(IDX:0)", (2, [0, 1])),
        ("gpu(IDX:4)", (1, [4])),
        ("gpu:a100:1(IDX:0),gpu:v100:1(IDX:5)", (2, [0, 5])),
        ("gpu:a100(CNT:2)", (2, [])),
        ("gpu:0(IDX:N/A)", (0, [])),
        ("gpu:h100:8(S:0-1),shard:64", (8, [])),
        # A MIG instance's index names no card.
        ("gpu:1g.10gb:1(IDX:9)", (1, [])),
        ("gpumem:80", (0, [])),
    ],
)
def test_gres_strings(gres, gpus):
    assert fields.gres_gpus(gres) == gpus


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_saved_output_may_have_any_line_ends_and_a_zone(newline):
    lines = ["\ufeffJobID|State|Start|NodeList", "7|RUNNING|2026-09-21T16:20:00+02:00|ash", ""]

    assert [job.started for job in read_saved(newline.join(lines)).jobs] == [1790000400]


@pytest.mark.parametrize(
    ("name", "comment", "why"),
    [
        ("x\nJobId=9 JobName=y", "", "'JobId=2' is cut short"),
        ("x", "\nJobId=1 JobName=y\n UserId=user-3(3) GroupId=g(1)", "'JobId=1' is listed twice"),
    ],
)
def test_saved_text_in_which_a_job_poses_as_another_is_refused(name, comment, why):
    record = (
        "JobId={0} JobName={1}\n UserId=user-{0}({0}) GroupId=g(1)\n Command=a\n Comment={2}\n\n"
    )

    with pytest.raises(SourceError, match=why):
        read_saved(record.format(1, "otter", "") + record.format(2, name, comment))


def test_typed_gpus_are_not_counted_twice():
    assert fields.tres_gpus("cpu=8,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9") == 4
    assert fields.tres_gpus("gres/gpu:a100=4,gres/gpu:v100=1") == 5


@pytest.mark.parametrize(
    "output", ["", "hello", json.dumps({"x": 1}), "JobID|State\n1|A|B\n", "JobID|State|End\n1|A"]
)
def test_other_text_is_refused(output):
    with pytest.raises(SourceError, match="not the output"):
        read_saved(output)


def test_the_prolog_names_cards_by_index_and_lets_jobs_share_one(tmp_path):
    for bus, minor in [("1a", 2), ("3b", 0), ("5c", 1)]:
        (card := tmp_path / f"gpus/0000:{bus}:00.0").mkdir(parents=True)
        (card / "information").write_text(f"Model: \t\t NVIDIA H100\nDevice Minor: \t {minor}\n")
    (tmp_path / "gres.conf").write_text("# AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-2]\n")

    def run(context, job, gpus):
        env = {
            "SLURM_CONF": tmp_path / "slurm.conf",
            "SLURM_SCRIPT_CONTEXT": f"{context}_slurmd",
            "SLURM_JOB_ID": job,
            "SLURM_JOB_GPUS": gpus,
        }
        env |= {
            "DCGM_HPC_JOB_MAPPING_DIR": tmp_path / "map",
            "NVIDIA_DRIVER_DIR": tmp_path / "gpus",
        }
        subprocess.run([JOB_MAP], env=env, check=True)
        return {file.name: file.read_text().split() for file in (tmp_path / "map").iterdir()}

    assert run("prolog", "7004", "0,2") == {"1": ["7004"], "0": ["7004"]}
    assert run("prolog", "70041", "2") == {"1": ["7004"], "0": ["7004", "70041"]}
    assert run("epilog", "7004", "") == {"0": ["70041"]}
    (tmp_path / "gres.conf").write_text("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-2]\n")
    assert run("prolog", "7005", "2") == {"0": ["70041"], "2": ["7005"]}
