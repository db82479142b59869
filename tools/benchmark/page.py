"""The HTML page of a large recording: its size and its speed, beside `report_html.py`'s."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from statistics import median

from converting import BUSY_THREADS, cost, judged, print_head, print_row

RATE = 20_000
MAX_MEGABYTES, MAX_LOAD_MS, MAX_REDRAW_MS = 15, 2000, 100


def record(workload: list[str], samples: int) -> int:
    """Runs the workload again and again, until there are about so many samples."""
    seconds = samples / RATE / min(BUSY_THREADS, os.cpu_count() or 1)
    script = f'timeout {seconds} sh -c \'while :; do "$@"; done\' sh "$@"; true'
    options = ["-f", str(RATE), "-o", "page.data", "--stats", "page.json"]
    command = ["ringtap", "record", *options, "--", "sh", "-c", script, "sh", *workload]
    subprocess.run(command, check=True, capture_output=True)
    return int(json.loads(Path("page.json").read_text())["samples"])


def browse(rounds: int) -> dict[str, float]:
    """The median milliseconds for loading, and for a selection in each view."""
    command = ["node", str(Path(__file__).with_suffix(".js")), "page.html"]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(rounds)]
    return {name: median(it[name] for it in runs) for name in runs[0]}


def megabytes(path: str) -> float:
    return Path(path).stat().st_size / 1e6


def run(workloads: dict[str, list[str]], samples: int, rounds: int, peer: Path) -> None:
    """The peer's page takes its scripts from the web, so only the writing of it is timed."""
    print_head(
        "Page of",
        "Samples",
        f"MB, under {MAX_MEGABYTES}",
        "Written in, s",
        f"Usable in, ms, under {MAX_LOAD_MS}",
        f"Slowest selection, ms, under {MAX_REDRAW_MS}",
        "In each view",
        "`report_html.py`, MB",
        "Written in, s",
    )
    for name, workload in workloads.items():
        count = record(workload, samples)
        ours, size = cost("ringtap convert page.data -o page.html", rounds), megabytes("page.html")
        redraws = browse(rounds)
        load, slowest = redraws.pop("load"), max(redraws.values())
        theirs = ["not run", "not run"]
        if peer.is_file():
            line = f"python3 {shlex.quote(str(peer))} -i page.data -o peer.html --no_browser"
            seconds, peer_size = cost(line, 1).seconds, megabytes("peer.html")
            theirs = [judged(peer_size, peer_size > size), judged(seconds, seconds > ours.seconds)]
        print_row(
            name,
            f"{count:,}",
            judged(size, size < MAX_MEGABYTES),
            f"{ours.seconds:.1f}",
            judged(load, load < MAX_LOAD_MS),
            judged(slowest, slowest < MAX_REDRAW_MS),
            ", ".join(f"{view} {time:.0f}" for view, time in redraws.items()),
            *theirs,
        )
    if not peer.is_file():
        print(f"\n{peer} is missing. Android's NDK has it: name it with --report-html.")
    for path in ["page.data", "page.json", "page.html", "peer.html"]:
        Path(path).unlink(missing_ok=True)
