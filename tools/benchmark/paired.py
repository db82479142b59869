"""Two builds of ringtap in alternating runs, and the ratio of their costs."""

import math
import shutil
import tempfile
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

from measure import Figures, measure
from recorders import Ringtap

# Student's t for a two-sided 95% interval, by degrees of freedom.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 11: 2.20, 19: 2.09}
Side = tuple[Path, list[str]]  # a recorder, and its options
COLUMNS = [
    "Today / released",
    "CPU a sample (95%)",
    "Total CPU (95%)",
    "CPU µs a sample",
    "Samples",
    "Lost %",
    "Whole %",
]


def t_95(count: int) -> float:
    """For `count` values. Between two entries, the one that gives the wider interval."""
    return T_95[max(degrees for degrees in T_95 if degrees < count)]


def ratio(pairs: list[tuple[float, float]]) -> str:
    """The geometric mean of the pairs' ratios, with its 95% interval if there are several."""
    logs = [math.log(today / released) for today, released in pairs]
    mean = math.exp(fmean(logs))
    if len(logs) == 1:
        return f"{mean:.3f}"
    margin = math.exp(t_95(len(logs)) * stdev(logs) / math.sqrt(len(logs)))
    return f"{mean:.3f} ({mean / margin:.3f} to {mean * margin:.3f})"


def _copy(binary: Path) -> Path:
    return Path(shutil.copy(binary, f"{tempfile.mkdtemp(dir=Path.cwd())}/ringtap"))


def _measure(side: Side, rate: int, workload: list[str], judge_stacks: bool) -> Figures:
    """Runs a fresh copy, so that where its pages lie in memory cannot favour one side throughout."""
    binary, options = side
    copy = _copy(binary)
    figures = measure(Ringtap(str(copy), options), rate, workload, judge_stacks)
    shutil.rmtree(copy.parent)
    return figures


def _row(sides: list[Side], rate: int, workload: list[str], rounds: int) -> list[str]:
    # Judging stacks disturbs the next run, so it is done in a first round, which also fills the
    # page cache. That round's costs are left out.
    judged = [_measure(side, rate, workload, judge_stacks=True) for side in sides]
    runs: list[list[Figures]] = [[], []]
    for turn in range(rounds):
        for side in (1, 0) if turn % 2 else (0, 1):
            runs[side].append(_measure(sides[side], rate, workload, judge_stacks=False))
    pairs = list(zip(*runs, strict=True))
    return [
        ratio([(today["cpu"], released["cpu"]) for today, released in pairs]),
        ratio([(today["total_cpu"], released["total_cpu"]) for today, released in pairs]),
        " / ".join(f"{geometric_mean(run['cpu'] for run in side):.1f}" for side in runs),
        " / ".join(f"{fmean(run['samples'] for run in side):,.0f}" for side in runs),
        " / ".join(f"{fmean(run['lost'] for run in side):.2f}" for side in runs),
        " / ".join(f"{run['whole']:.2f}" for run in judged),
    ]


def run(
    today: Side, released: Path, workloads: dict[str, tuple[int, list[str]]], rounds: int
) -> None:
    """`workloads` holds a rate and a command under each name."""
    # A build meanwhile cannot replace these copies.
    sides: list[Side] = [(_copy(today[0]), today[1]), (_copy(released), [])]
    print(f"\nToday is {today[0]}, and released is {released}. Rounds: {rounds}.")
    print("\n| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|", flush=True)
    for name, (rate, workload) in workloads.items():
        cells = [f"`{name}`, {rate} Hz", *_row(sides, rate, workload, rounds)]
        print("| " + " | ".join(cells) + " |", flush=True)
