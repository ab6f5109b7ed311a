"""A job of two real processes, connected over loopback, compared with a single process."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evergrow import Classifier
from evergrow.cli import main
from support import FIRST, SECOND, assert_alike, contents, write_folders

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


@pytest.fixture
def flags(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folders(tmp_path / "first", FIRST, 3)  # batches of 5 and 1: uneven, and then rank 1 gets no image
    write_folders(tmp_path / "second", SECOND, 12)  # three batches of features, for two ranks
    return f"--backbone {backbone} --image-size 32 --epochs 2 --set batch_size=5 --device cpu --precision float32"


def run_in_two_processes(line, on_rank_1=""):
    """Run a command under torchrun. `on_rank_1` is a line of Python that rank 1 runs before the command."""
    command = ["-m", "evergrow"]
    if on_rank_1:
        program = f"import os, sys\nif os.environ['RANK'] == '1':\n {on_rank_1}\nfrom evergrow.cli import main; main()"
        command = ["--no-python", sys.executable, "-c", program]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ended = subprocess.run(
        [*TORCHRUN, *command, *line.split()], capture_output=True, text=True, env=loopback, timeout=200
    )
    ended.stdout = re.sub(r"\[Gloo\].*\n", "", ended.stdout)  # torch 2.9 prints these
    return ended


def run_in_this_process(line):
    with pytest.raises(SystemExit, match="0"):
        main(line.split())


def test_learn_gives_the_model_of_one_process_and_prints_once(flags, bert):
    flags += f" --recipe convprompt --head prototype --set guidance=lgcl --set text_encoder={bert}"
    run_in_this_process(f"learn one second {flags}")
    shutil.copytree("one", "two")
    run_in_this_process(f"learn one first {flags}")
    ended = run_in_two_processes(f"learn two first {flags}")
    assert ended.returncode == 0, ended.stderr
    assert len(ended.stdout.splitlines()) == 1
    one, two = (Classifier.load(name, device="cpu", precision="float32") for name in ("one", "two"))
    assert_alike(two, one)
    assert two.info()["tasks"][1]["similarity"] == pytest.approx(one.info()["tasks"][1]["similarity"], abs=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="threads are listed by their names in /proc")
@pytest.mark.parametrize(("photos", "failed"), [("first", False), ("absent", True)])
def test_no_thread_of_the_job_is_left_to_abort_a_rank_as_it_exits(flags, photos, failed):
    thread_names = "''.join(file.read_text() for file in pathlib.Path('/proc/self/task').glob('*/comm'))"
    at_exit = f"import atexit, pathlib; atexit.register(lambda: pathlib.Path('threads').write_text({thread_names}))"
    # torchrun sends SIGTERM to rank 1 when rank 0 fails.
    ignore_sigterm = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    ended = run_in_two_processes(f"learn shop {photos} {flags} --recipe l2p", f"{at_exit}; {ignore_sigterm}")
    assert bool(ended.returncode) == failed, ended.stderr
    assert "gloo" not in Path("threads").read_text()


def test_bench_gives_the_matrix_of_one_process(flags, tmp_path):
    write_folders(tmp_path / "set/train", FIRST + SECOND, 2)
    write_folders(tmp_path / "set/test", FIRST + SECOND, 9, start=50)
    run_in_this_process(f"bench set --out one {flags}")
    ended = run_in_two_processes(f"bench set --out two {flags}")
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("forgetting") == 1
    assert ended.stderr.count("results are in") == 1
    one, two = (json.loads((tmp_path / name / "results.json").read_text()) for name in ("one", "two"))
    assert two["runs"][0]["matrix"] == one["runs"][0]["matrix"]
    assert two["environment"]["ranks"] == 2
    expected = Classifier.load("one/seed-0", precision="float32")
    assert_alike(Classifier.load("two/seed-0", precision="float32"), expected, within=1e-3)


@pytest.mark.parametrize(
    ("on_rank_1", "message"),
    [
        ("import evergrow.heads.language as head; head.LanguageHead.add = lambda *_: os._exit(9)", None),
        ("sys.argv[3] = 'third'", "Ranks 0 and 1 differ in their images"),
        (
            "import evergrow.research.training.job as job; job.SECONDS_FOR_RANK_0 = 1; sys.argv[3] = 'no'",
            "Rank 1: no does not exist",
        ),
    ],
)
def test_a_rank_that_fails_ends_the_job_and_leaves_the_model_unchanged(flags, tmp_path, on_rank_1, message):
    run_in_this_process(f"learn shop first {flags}")
    before = contents(tmp_path / "shop")
    shutil.copytree(tmp_path / "second", tmp_path / "third", ignore=shutil.ignore_patterns("0.png"))
    ended = run_in_two_processes(f"learn shop second {flags}", on_rank_1)
    assert ended.returncode != 0
    assert ended.stdout == ""
    assert contents(tmp_path / "shop") == before
    if message:
        assert ended.stderr.count(message) == 1
    else:  # the rank died without a word, so torchrun reports it
        assert "exitcode" in ended.stderr


def test_an_image_that_only_rank_1_reads_is_named_once(flags, tmp_path):
    (tmp_path / "second/yellow/9.png").write_bytes(b"damaged")
    ended = run_in_two_processes(f"learn shop second {flags}")
    assert ended.stderr.count("yellow/9.png") == 1
    assert "Rank 1" not in ended.stderr
    assert not (tmp_path / "shop").exists()
