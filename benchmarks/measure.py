"""Running a command while watching its time and memory, and printing tables."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

HERE = Path(__file__).parent
METARL = [sys.executable, "-m", "metarl"]


def watch(words, until=None, **settings):
    """The command's output, seconds, and peak GB of all its processes together.

    Memory is proportional set size, so that a library shared between them counts once.
    """
    start, peak, due = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(list(map(str, words)), stdout=output, stderr=errors, **settings)
        while not (until and until()):
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                if process.wait(0.25):
                    errors.seek(0)
                    sys.exit(f"{words} failed:\n{errors.read()}")
                break
            if (now := time.perf_counter()) > due:
                with contextlib.suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))
                # Reading it takes CPU from the command, so that is kept to a hundredth of a core.
                due = now + 100 * (time.perf_counter() - now)
        else:
            process.kill()
            process.wait()
        output.seek(0)
        return output.read(), time.perf_counter() - start, peak / 1e9


def measure(words, **settings):
    """For a script that prints one JSON object last."""
    output, _, memory = watch(words, **settings)
    return json.loads(output.splitlines()[-1]) | {"memory": memory}


def ours(kind, agent, tasks, /, **settings):
    return [sys.executable, HERE / "speed_ours.py", kind, agent, tasks, json.dumps(settings)]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"
