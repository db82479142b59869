"""One run of one recorder on one workload."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from recorders import Recorder

Figures = dict[str, float]


@dataclass
class Stamp:
    """What `stamp.c` measured of a process."""

    start: float
    end: float
    own_cpu: float
    tree_cpu: float
    peak_kb: float
    status: float

    @staticmethod
    def read(path: str) -> "Stamp":
        return Stamp(*map(float, Path(path).read_text().split()))


@contextlib.contextmanager
def scratch_directory() -> Iterator[None]:
    home = Path.cwd()
    with tempfile.TemporaryDirectory(dir=home) as directory:
        os.chdir(directory)
        try:
            yield
        finally:
            os.chdir(home)


def _watch_memory(stamp: "subprocess.Popen[bytes]") -> tuple[int, int, int]:
    """In KB: the recorder's peak resident size so far, its rings, and how much of them that has."""
    resident = rings = counted = 0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            stamp.communicate(timeout=0.3)
            return resident, rings, counted
        with contextlib.suppress(OSError, IndexError):
            pid = Path(f"/proc/{stamp.pid}/task/{stamp.pid}/children").read_text().split()[0]
            resident = int(
                re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
            )
            if not rings:
                ring = r"(?:\[perf_event\]|bpf-map)\nSize:\s+(\d+).*?Rss:\s+(\d+)"
                sizes = re.findall(ring, Path(f"/proc/{pid}/smaps").read_text(), re.DOTALL)
                rings, counted = (sum(int(it[field]) for it in sizes) for field in (0, 1))


def unprofiled_seconds(workload: list[str]) -> float:
    with scratch_directory():
        quiet = subprocess.DEVNULL
        subprocess.run(["stamp", "inner", *workload], check=True, stdout=quiet, stderr=quiet)
        stamp = Stamp.read("inner")
        return stamp.end - stamp.start


def start_to_exit(recorder: Recorder, workload: list[str]) -> float:
    """In milliseconds. The kernel sets up its hooks for each run, as for a user's first."""
    time.sleep(1.1)
    return 1000 * unprofiled_seconds([*recorder.command(1000), *workload])


def _in_guest(command: list[str]) -> list[str]:
    """There, the parent directory has the same path, and is in memory. Its programs are in `arm64`."""
    here = Path.cwd()
    script = 'mkdir -p "$0"; cp -r /share/. "$0"; cd "$0/$1"; out=/share/$1; shift\n'
    script += 'PATH=$0/arm64:$PATH "$@"; cp ./* "$out"'
    home = str(here.parent)
    return ["guest", "run", home, "--", "sh", "-ec", script, home, here.name, *command]


def measure(
    recorder: Recorder, rate: int, workload: list[str], judge_stacks: bool, in_guest: bool = False
) -> Figures:
    os.sync()  # so that no run pays for writing out the last one's file
    with scratch_directory():
        command = ["stamp", "outer", *recorder.command(rate), "stamp", "inner", *workload]
        command = _in_guest(command) if in_guest else command
        with Path("log").open("wb") as file:
            run = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file)
            resident, rings, counted = _watch_memory(run)
        log = Path("log").read_text(errors="replace")
        outer = Stamp.read("outer")
        if outer.status != 0 or Stamp.read("inner").status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{log}")
        inner = Stamp.read("inner")
        # The kernel's figure is exact, but is the workload's if that was the larger.
        resident = int(outer.peak_kb) if outer.peak_kb > inner.peak_kb else resident
        kept, lost = recorder.kept_and_lost(log)
        figures = {
            "cpu": outer.own_cpu * 1e6 / max(kept, 1),
            "total_cpu": outer.own_cpu,
            "samples": kept,
            "workload": inner.end - inner.start,
            "lost": 100 * lost / max(kept + lost, 1),
            "memory": (resident - counted + rings) / 1024,
            "own": (resident - counted) / 1024,
            "exit": (outer.end - inner.end) * 1000,
        }
        if (missed := recorder.missed(log)) is not None:
            figures["missed"] = 100 * missed / max(kept + lost + missed, 1)
        if Path(recorder.output).exists():
            figures["bytes"] = Path(recorder.output).stat().st_size / max(kept, 1)
        if judge_stacks and (roots := list(recorder.roots())):
            figures["whole"] = 100 * sum(roots) / len(roots)
        return figures
