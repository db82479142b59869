"""How often `report --fail-above 10% --average` fails, with five separate runs on each side."""

import json
import subprocess
from pathlib import Path
from statistics import mean, stdev

RUNS = 5
ROUNDS = 20


def record(program: str, rounds: int, name: str) -> float:
    """Returns the recording's total."""
    command = ["ringtap", "record", "-o", name, program, str(rounds)]
    subprocess.run(command, check=True, capture_output=True)
    report = subprocess.check_output(["ringtap", "report", "--json", "-n", "1", name])
    return float(json.loads(report)["total"])


def fails(side: str) -> bool:
    inputs = [f"{side}{run}.data" for run in range(RUNS)]
    bases = [f"--base=base{run}.data" for run in range(RUNS)]
    command = ["ringtap", "report", *inputs, *bases, "--average", "--fail-above", "10%"]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode not in (0, 3):
        raise RuntimeError(result.stderr)
    return result.returncode == 3


def run(source: Path, trials: int) -> None:
    program = str(Path("inlined").resolve())
    subprocess.run(["g++", "-O2", "-g", source, "-o", program], check=True)
    set_up, whole = (
        mean(record(program, rounds, "trial.data") for _ in range(RUNS)) for rounds in (0, ROUNDS)
    )
    # The set-up takes the same time on each side, so 30% more in all needs more rounds than that.
    slower = round(ROUNDS * (1.3 * whole - set_up) / (whole - set_up))
    sides = {"base": ROUNDS, "same": ROUNDS, "slower": slower}
    totals: dict[str, list[float]] = {side: [] for side in sides}
    failures = {"same": 0, "slower": 0}
    for _ in range(trials):
        # The sides take turns, as the manual advises, so that a drift of the machine reaches all.
        for number in range(RUNS):
            for side, rounds in sides.items():
                totals[side].append(record(program, rounds, f"{side}{number}.data"))
        for side in failures:
            failures[side] += fails(side)
    print(f"\n| `inlined`, {trials} trials | Failed | Growth % | Deviation of a run, % |")
    print("|---|---|---|---|")
    for side, title in (("same", "The same program"), ("slower", "A regression of 30%")):
        growth = 100 * (mean(totals[side]) / mean(totals["base"]) - 1)
        deviation = 100 * stdev(totals[side]) / mean(totals[side])
        print(f"| {title} | {failures[side]} | {growth:+.1f} | {deviation:.1f} |", flush=True)
