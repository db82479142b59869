"""A long recording must not grow, must leave files that open, and must push every sample."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pushing import received_samples, receiver

SOURCES = Path(__file__).resolve().parents[2] / "tests" / "workloads"
PROCESSES_A_MINUTE = 100_000 / 30
FILES = 30
# The last third's peak may pass the middle third's by this much.
SLACK = {"MB": 2.0, "descriptors": 4.0}


def usage(pid: int) -> dict[str, float]:
    """Pages of mapped files are left out: they come and go."""
    own_kb = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return {"MB": int(own_kb) / 1024, "descriptors": len(os.listdir(f"/proc/{pid}/fd"))}


def record(seconds: float, processes: int, url: str) -> list[dict[str, float]]:
    subprocess.run(["gcc", "-O2", f"{SOURCES}/crowd.c", "-o", "crowd"], check=True)
    # Java and Python start anew again and again, and Node runs throughout.
    runtimes = 'while :; do java "$0"/Hot.java; python3.13 "$0"/script.py 2; done >/dev/null'
    workload = f"timeout {seconds} sh -c '{runtimes}' \"$0\" & "
    workload += f'node "$0"/churn.js {seconds} & ./crowd {processes} {seconds}; wait'
    command = ["ringtap", "record", "--rotate", str(seconds / FILES), "--stats", "stats.json"]
    command += ["--push", url, "--spool", "spool"]
    command += ["-o", "p.data", "-o", "p.pftrace", "sh", "-c", workload, str(SOURCES)]
    readings: list[dict[str, float]] = []
    with subprocess.Popen(command) as recorder:
        while True:
            try:
                if recorder.wait(seconds / 300) != 0:
                    sys.exit("the recording failed")
                return readings
            except subprocess.TimeoutExpired:
                readings.append(usage(recorder.pid))


def samples_in(path: str) -> int:
    if path.endswith(".data"):
        report = subprocess.check_output(["simpleperf", "report", "-i", path, "--sort", "comm"])
        return int(re.findall(rb"Samples: (\d+)", report)[0])
    query = "select count(*) from perf_sample where callsite_id is not null"
    return int(subprocess.check_output(["perfetto-sql", path, query]).split()[-1])


def main() -> None:
    minutes = float(sys.argv[1]) if sys.argv[1:] else 30
    processes, problems = round(minutes * PROCESSES_A_MINUTE), []
    with tempfile.TemporaryDirectory(prefix="ringtap-soak-") as directory:
        os.chdir(directory)
        with receiver() as url:
            readings = record(60 * minutes, processes, url)
        stats = json.loads(Path("stats.json").read_text())
        if received_samples() != stats["samples"]:
            problems.append(f"{received_samples()} of {stats['samples']} samples were pushed")
        problems += [
            f"{file['path']} lacks samples"
            for file in stats["files"]
            if samples_in(file["path"]) != file["samples"]
        ]
    print(f"{len(stats['files'])} files, {stats['processes']} processes, {stats['lost']} lost")
    if stats["processes"] < processes or len(stats["files"]) < 2 * FILES:
        problems.append("processes or files are missing")
    third = len(readings) // 3
    for what, slack in SLACK.items():
        peaks = [max(it[what] for it in readings[n * third :][:third]) for n in range(3)]
        print(f"Peak {what} in each third: " + ", ".join(f"{it:.1f}" for it in peaks))
        if peaks[2] > peaks[1] + slack:
            problems.append(f"the {what} do not level off")
    sys.exit("; ".join(problems) or None)


if __name__ == "__main__":
    main()
