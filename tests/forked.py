"""Runs evergrow commands in real processes that fail in chosen ways.

This program imports PyTorch once, and forks a child for each command, so that no child has to wait for that import.
It has two forms:

    python forked.py "FAULT: COMMAND LINE" ...
    python forked.py killed_everywhere "COMMAND LINE" ...

In the first form, FAULT is one of `FAULTS`. The program prints a JSON list with each command's exit status and
standard error. The second form is described at `kill_at_every_file_operation`.
"""

import gc
import itertools
import json
import os
import resource
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch._dynamo  # noqa: F401 - Adam imports it

import evergrow.classifier  # noqa: F401
from evergrow.cli import main

STDOUT = 1
STDERR = 2
NOBODY_USER_ID = 65534


def run_in_child(line, prepare):
    """Call `prepare` and then run a command. Return its exit status, or minus its signal, and its standard error."""
    read_end, write_end = os.pipe()
    child = os.fork()
    if child == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)
        os.dup2(write_end, STDERR)
        prepare()
        main(line.split())  # this exits the child
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        errors = pipe.read()
    _, wait_status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(wait_status), errors


def kill_at_every_file_operation(lines):
    """Run each command on copies of the model `shop`, and kill it one file operation later each time.

    The copies are left in killed/LINE-OPERATIONS. The last copy of each command is the one on which it finished.
    """
    for line_number, line in enumerate(lines):
        for operations in itertools.count():
            folder = f"killed/{line_number}-{operations:02}"
            shutil.copytree("shop", folder)
            status, errors = run_in_child(line.replace("shop", folder), partial(die_after, operations, folder))
            if status != -signal.SIGKILL:
                assert status == 0, errors
                break


def die_after(operations, folder):
    """Let this process open, rename or remove files in a folder this many times, and kill it at the next attempt."""
    counter = itertools.count()

    def hook(event, arguments):
        is_file_operation = event in ("open", "os.rename", "os.remove") and folder in str(arguments[0])
        if is_file_operation and next(counter) == operations:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def small_files():
    """Make any write beyond 1,000 bytes fail, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def not_root():
    """Make file permissions apply. They do not for root."""
    if os.geteuid() == 0:
        os.setuid(NOBODY_USER_ID)


def little_memory_and_time():
    """Allow one more GB of memory, and ten seconds of CPU time."""
    pages_in_use = int(Path("/proc/self/statm").read_text().split()[0])
    max_bytes = pages_in_use * resource.getpagesize() + 10**9
    resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def interrupted():
    """Press Ctrl-C at the first training step."""
    from evergrow.research.training.loop import Trainer

    signal.signal(signal.SIGINT, signal.default_int_handler)
    Trainer.step = lambda *_: os.kill(os.getpid(), signal.SIGINT)


def closed_pipe():
    """Send standard output to a pipe whose reader has gone, as with `| head`."""
    read_end, write_end = os.pipe()
    os.close(read_end)
    os.dup2(write_end, STDOUT)


def full_output():
    """Send standard output to a file that cannot grow."""
    descriptor, _ = tempfile.mkstemp(dir=".")
    os.dup2(descriptor, STDOUT)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


FAULTS = {
    fault.__name__: fault
    for fault in (small_files, not_root, little_memory_and_time, interrupted, closed_pipe, full_output)
}

if __name__ == "__main__":
    gc.freeze()  # otherwise each child would go through all of PyTorch's objects as it exits
    results = []
    if sys.argv[1] == "killed_everywhere":
        kill_at_every_file_operation(sys.argv[2:])
    else:
        for argument in sys.argv[1:]:
            fault, line = argument.split(": ")
            results.append(run_in_child(line, FAULTS[fault]))
    print(json.dumps(results))
