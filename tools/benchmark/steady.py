"""What each of a recorder's threads costs while it runs, without its start and its end."""

import json
import subprocess
import time
from collections import Counter
from pathlib import Path

from measure import scratch_directory
from recorders import Recorder

SETTLING_SECONDS = 3


def nanoseconds(pid: int) -> Counter[str]:
    times: Counter[str] = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        times[(task / "comm").read_text().strip()] += int(
            (task / "schedstat").read_text().split()[0]
        )
    return times


def shares(
    recorder: Recorder, rate: int, workload: list[str], seconds: int
) -> tuple[dict[str, float], float]:
    """The share of a core by thread name, and ringtap's samples a second. `workload` must not end."""
    limit = ["timeout", "--foreground", str(SETTLING_SECONDS + seconds + 1)]
    with scratch_directory():
        quiet = subprocess.DEVNULL
        command = [*recorder.command(rate), *limit, *workload]
        with subprocess.Popen(command, stdout=quiet, stderr=quiet) as run:
            time.sleep(SETTLING_SECONDS)
            before = nanoseconds(run.pid)
            time.sleep(seconds)
            used = nanoseconds(run.pid) - before
        stats = json.loads(Path("stats.json").read_text()) if Path("stats.json").exists() else {}
    by_name = {name: spent / 1e9 / seconds for name, spent in used.items()}
    return by_name, stats.get("samples", 0) / stats.get("seconds", 1)
