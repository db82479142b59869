"""What a recorder that is always on costs, while it pushes."""

import contextlib
import errno
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from steady import nanoseconds

SETTLING_SECONDS = 15


@contextlib.contextmanager
def receiver() -> Iterator[str]:
    """Runs `tools/receiver` in `received`, and gives its URL."""
    url = Path("received/url")
    url.unlink(missing_ok=True)
    with subprocess.Popen(["receiver", "received"]) as server:
        try:
            while not url.exists() and server.poll() is None:
                time.sleep(0.05)
            yield url.read_text()
        finally:
            server.kill()


def received_samples() -> int:
    requests = map(json.loads, Path("received/log").read_text().splitlines())
    return sum(profile["values"][0] for it in requests for profile in it["profiles"])


@contextlib.contextmanager
def _control_group() -> Iterator[Path]:
    roots = (Path("/sys/fs/cgroup", it) for it in ("perf_event", "unified", ""))
    group = next(it for it in roots if (it / "cgroup.procs").exists()) / f"ringtap-{os.getpid()}"
    group.mkdir()
    try:
        yield group
    finally:
        while group.exists():
            for pid in (group / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            try:
                group.rmdir()
            except OSError as error:  # a process is off the list before it has left the group
                if error.errno != errno.EBUSY:
                    raise


def run(workload: list[str], processes: int, seconds: int) -> None:
    """`workload` never ends, and is run that many times at once."""
    with _control_group() as group, receiver() as url:
        start = f'echo $$ >{group}/cgroup.procs; for i in $(seq {processes}); do "$@" & done'
        subprocess.run(["sh", "-c", start, "sh", *workload], check=True)
        options = ["--cgroup", str(group), "-f", "19", "--push", url, "--spool", "spool"]
        with subprocess.Popen(["ringtap", "record", *options], stderr=subprocess.DEVNULL) as tap:
            time.sleep(SETTLING_SECONDS)
            before = nanoseconds(tap.pid)
            time.sleep(seconds)
            used = (nanoseconds(tap.pid) - before).total()
            status = Path(f"/proc/{tap.pid}/status").read_text()
            tap.terminate()
    megabytes = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024
    print(f"\n| {processes} processes at 19 Hz, pushed | % of a core | Peak MB | Samples |")
    print("|---" * 4 + "|")
    print(f"| ringtap | {used / 1e7 / seconds:.3f} | {megabytes:.0f} | {received_samples():,} |")
