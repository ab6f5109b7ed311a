"""Runs commands in real processes that fail in chosen ways. Forking spares each the wait for PyTorch.

Run as a program, it prints what the named trial gives, as JSON.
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

import torch._dynamo  # noqa: F401 - Adam imports it

import evergrow.classifier  # noqa: F401
from evergrow.cli import main


def run(line, prepare):
    """The exit status, or minus the signal, and what was said on standard error."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(writing, 2)
        prepare()
        main(line.split())
    os.close(writing)
    with os.fdopen(reading) as said:
        err = said.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), err


def killed_everywhere(*lines):
    """Copies shop to killed/LINE-N, and kills the command there before its Nth use of a file, until it gets through."""
    for number, line in enumerate(lines):
        for fatal in itertools.count():
            folder, uses = f"killed/{number}-{fatal:02}", itertools.count()
            shutil.copytree("shop", folder)

            def hook(event, arguments, folder=folder, uses=uses, fatal=fatal):
                if event in ("open", "os.rename", "os.remove") and folder in str(arguments[0]) and next(uses) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

            status, err = run(line.replace("shop", folder), lambda hook=hook: sys.addaudithook(hook))
            if status != -signal.SIGKILL:
                assert status == 0, err
                break


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def not_root():
    if os.geteuid() == 0:  # root writes anywhere
        os.setuid(65534)


def little_memory_and_time():
    """One more GB, and ten seconds."""
    with open("/proc/self/statm") as pages:  # noqa: PTH123
        most = int(pages.read().split()[0]) * resource.getpagesize() + 10**9
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def interrupted():
    from evergrow.research.training.loop import Trainer

    signal.signal(signal.SIGINT, signal.default_int_handler)
    Trainer.step = lambda *_: os.kill(os.getpid(), signal.SIGINT)


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    os.dup2(writing, 1)


def full_output():
    os.dup2(tempfile.mkstemp(dir=".")[0], 1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


if __name__ == "__main__":
    gc.freeze()  # or each child, as it ends, would go through all of PyTorch's objects
    if sys.argv[1] == "killed_everywhere":
        print(json.dumps(killed_everywhere(*sys.argv[2:])))
    else:
        trials = (argument.split(": ") for argument in sys.argv[1:])
        print(json.dumps([run(line, globals()[fault]) for fault, line in trials]))
