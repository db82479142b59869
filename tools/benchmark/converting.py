"""Reading perf's recordings: beside the tools that do so today, and at two sizes."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from measure import Stamp

PERIOD_NS = 40_000
BUSY_THREADS = 2
# Firefox JSON holds every sample in columns, so it alone must keep them all.
OUTPUTS = ["out.folded", "out.pb.gz", "out.pftrace", "out.data", "out.json"]
UNBOUNDED = {"out.json"}


@dataclass
class Recording:
    path: str
    samples: int


@dataclass
class Cost:
    seconds: float
    megabytes: float


def record(path: str, call_graph: str, samples: int, workload: list[str]) -> Recording:
    """Of about so many samples. The workload keeps two threads busy until it is stopped."""
    seconds = samples * PERIOD_NS / 1e9 / min(BUSY_THREADS, os.cpu_count() or 1)
    options = ["-e", "cpu-clock", "-c", str(PERIOD_NS), "--call-graph", call_graph, "-m", "512"]
    stopped = ["sh", "-c", f'timeout {seconds} "$@"; true', "sh", *workload]
    subprocess.run(["perf", "record", "-q", "-N", *options, "-o", path, *stopped], check=True)
    stats = subprocess.check_output(["perf", "report", "--stats", "-i", path], text=True)
    return Recording(path, int(re.findall(r"SAMPLE events:\s+(\d+)", stats)[0]))


def cost(line: str, rounds: int) -> Cost:
    """Of a shell command line. Its memory is that of its largest process."""
    stamps = []
    for _ in range(rounds):
        os.sync()
        command = ["stamp", "stamped", "bash", "-o", "pipefail", "-c", line]
        run = subprocess.run(command, check=True, capture_output=True, text=True)
        stamps.append(Stamp.read("stamped"))
        if stamps[-1].status != 0:
            sys.exit(f"{line} failed:\n{run.stderr}")
    seconds = median(it.end - it.start for it in stamps)
    return Cost(seconds, median(it.peak_kb for it in stamps) / 1024)


def convert(recording: Recording, output: str, rounds: int) -> Cost:
    found = cost(f"ringtap convert {recording.path} -o {output}", rounds)
    if output.endswith(".folded"):
        lines = Path(output).read_text().splitlines()
        if (total := sum(int(line.rsplit(" ", 1)[1]) for line in lines)) != recording.samples:
            sys.exit(f"{output} has {total} samples, and {recording.path} {recording.samples}")
    return found


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def judged(figure: float, is_met: bool) -> str:
    return f"{figure:.1f}" + ("" if is_met else ", missed")


def compare(framed: Recording, raw: Recording, rounds: int) -> None:
    """`perf script` takes minutes, so it runs once. It is spared the search for inlined frames."""
    script = "perf script --no-inline -i {}"
    races = [
        (framed, "out.folded", f"{script} | inferno-collapse-perf >peer.folded", 1, 5),
        (framed, "out.json", "samply import --save-only -o peer.json {}", rounds, 1),
        (raw, "out.pftrace", f"{script} >/dev/null", 1, 10),
    ]
    figures = ["ringtap, s", "Peer, s", "ringtap, MB", "Peer, MB", "Times as fast", "Goal"]
    print_head("Conversion", "Samples", "Peer", *figures)
    for recording, output, line, peer_rounds, goal in races:
        ours = convert(recording, output, rounds)
        peer = cost(line.format(recording.path), peer_rounds)
        ratio = peer.seconds / ours.seconds
        print_row(
            f"`{recording.path}` to `{output}`",
            f"{recording.samples:,}",
            " ".join(line.split()[:2]) + (" and inferno" if "inferno" in line else ""),
            *(f"{it.seconds:.2f}" for it in (ours, peer)),
            *(f"{it.megabytes:.0f}" for it in (ours, peer)),
            judged(ratio, ratio >= goal),
            str(goal),
        )


def scale(pairs: list[tuple[Recording, Recording, list[str]]], rounds: int) -> None:
    """The growth of time is scaled to exactly ten times the samples."""
    figures = ["Small, s", "Large, s", "Growth, at most 11", "Small, MB", "Large, MB"]
    print_head("Ten times the samples", *figures, "Growth, under 2")
    for small, large, outputs in pairs:
        for output in outputs:
            less, more = (convert(it, output, rounds) for it in (small, large))
            time = 10 * (more.seconds / large.samples) / (less.seconds / small.samples)
            memory = more.megabytes / less.megabytes
            print_row(
                f"`{large.path}` to `{output}`",
                *(f"{it.seconds:.2f}" for it in (less, more)),
                judged(time, time <= 11),
                *(f"{it.megabytes:.0f}" for it in (less, more)),
                judged(memory, memory < 2 or output in UNBOUNDED),
            )


def run(with_frame_pointers: list[str], shallow: list[str], samples: int, rounds: int) -> None:
    """The stacks of `shallow` fit into 1 KB."""
    framed, raw = (
        [
            record(f"{prefix}{name}.data", call_graph, count, workload)
            for prefix, count in (("small-", samples // 10), ("", samples))
        ]
        for name, call_graph, workload in (
            ("fp", "fp", with_frame_pointers),
            ("dwarf", "dwarf,1024", shallow),
        )
    )
    compare(framed[1], raw[1], rounds)
    scale([(framed[0], framed[1], OUTPUTS), (raw[0], raw[1], OUTPUTS[:3])], rounds)
    for path in [*OUTPUTS, *(it.path for it in framed + raw), "peer.folded", "peer.json"]:
        Path(path).unlink()
