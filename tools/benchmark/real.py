"""ringtap beside samply on real programs, in paired rounds."""

import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

from measure import Figures, measure
from paired import ratio, t_95
from recorders import Recorder, Ringtap, Samply

RATE = 1000
PIPELINE = (
    "for i in $(seq 60); do seq 30000 | tr 0-4 a-e | sort | uniq -c | sed s/a/b/ | gzip | wc; done"
)
COLUMNS = ["CPU a sample, ringtap / samply (95%)", "CPU µs a sample", "Samples", "Whole %"]


def pgbench() -> list[str]:
    """A server of its own, on a Unix socket, and two clients. It runs only as a user other than root."""
    programs, data = Path(os.environ["RINGTAP_CACHE"], "postgres/bin"), Path("postgres").resolve()
    as_user = ["unshare", "--map-user=1000", "--map-group=1000", "sh", "-ec"]

    def served(client: str) -> str:
        start = f"pg_ctl -w -o '-k {data} -c listen_addresses= -c fsync=off' start"
        return f"{start}; {client}; pg_ctl -w stop"

    settings = f"export PATH={programs}:$PATH PGDATA={data} PGHOST={data} PGDATABASE=postgres"
    create = f"{settings}; initdb -U bench; {served('pgbench -U bench -i -s 4')}"
    subprocess.run([*as_user, create], check=True, capture_output=True)
    return [*as_user, f"{settings}; {served('pgbench -U bench -c 2 -T 3')}"]


def _alternate(sides: list[Recorder], workload: list[str], rounds: int) -> list[list[Figures]]:
    runs: list[list[Figures]] = [[], []]
    for turn in range(rounds):
        for side in (1, 0) if turn % 2 else (0, 1):
            runs[side].append(measure(sides[side], RATE, workload, judge_stacks=False))
    return runs


def run(workloads: dict[str, Callable[[], list[str]]], rounds: int) -> None:
    sides, ratios = [Ringtap(), Samply()], []
    print(f"\n| {RATE} Hz | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for name, make in workloads.items():
        workload = make()
        # This round also fills the page cache, so its costs are left out.
        judged = [measure(side, RATE, workload, judge_stacks=True) for side in sides]
        runs = _alternate(sides, workload, rounds)
        pairs = [(own["cpu"], peer["cpu"]) for own, peer in zip(*runs, strict=True)]
        ratios.append(geometric_mean(own / peer for own, peer in pairs))
        cells = [
            ratio(pairs),
            " / ".join(f"{geometric_mean(it['cpu'] for it in side):.1f}" for side in runs),
            " / ".join(f"{fmean(it['samples'] for it in side):,.0f}" for side in runs),
            " / ".join(f"{it['whole']:.2f}" for it in judged),
        ]
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
    print(f"| Geometric mean | {geometric_mean(ratios):.3f} | | | |")


def _seconds_on(cpu: int, recorder: Recorder, workload: list[str]) -> float:
    os.sched_setaffinity(0, [cpu])
    return measure(recorder, RATE, workload, judge_stacks=False)["workload"]


def cost_of_exact_copy(workload: list[str], rounds: int) -> None:
    """By how many points more the target is slowed with the exact copy than with cut stacks.

    Both sides run at once, so that they meet the same noise. Each shares a CPU with its recorder,
    and they swap CPUs from round to round.
    """
    sides: list[Recorder] = [Ringtap(), Ringtap(options=["--no-deep-copy", "--no-join"])]
    cpus, points = sorted(os.sched_getaffinity(0))[:2], []
    with ProcessPoolExecutor(2) as pool:
        for _ in range(rounds):
            cpus.reverse()
            exact, plain = pool.map(_seconds_on, cpus, sides, [workload] * 2)
            points.append(100 * (exact / plain - 1))
    margin = t_95(rounds) * stdev(points) / rounds**0.5
    print(f"\nThe exact copy slows `rustc` by {fmean(points):.1f} ± {margin:.1f} points more.")
