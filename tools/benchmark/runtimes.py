"""What the frames of Java, Python and JavaScript cost, on a real program in each language."""

import json
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev

from measure import Figures, measure, unprofiled_seconds
from paired import t_95
from recorders import Recorder, Ringtap

RATE = 1000
CACHE = Path(os.environ["RINGTAP_CACHE"])
COLUMNS = [
    "Recorder",
    "Samples",
    "% of a core for each busy thread",
    "Slowdown %",
    "Points above native sampling (95%)",
    "Complete %",
]


@dataclass
class Workload:
    """Each run has a directory of its own, so the command's paths are absolute."""

    command: list[str]
    # Other ways to record it, besides ringtap with no options and native sampling.
    recorders: Sequence[Recorder] = ()


class Counting(Ringtap):
    """ringtap under another name. It keeps the share of complete stacks in its last run."""

    def __init__(self, name: str, program: Path | str, options: Sequence[str] = ()) -> None:
        super().__init__(str(program), options)
        self.name, self.complete = name, 0.0

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        stats = json.loads(Path("stats.json").read_text())
        self.complete = 100 * (1 - stats["stacks"]["cut"] / max(stats["samples"], 1))
        return super().kept_and_lost(log)


def javac() -> Workload:
    """It compiles the JDK's own `java.util`."""
    home, sources = CACHE / "jdk25/lib/jvm", Path("jdk").resolve()
    with zipfile.ZipFile(home / "lib/src.zip") as archive:
        names = [it for it in archive.namelist() if it.startswith("java.base/java/util/")]
        archive.extractall(sources, names)
    files = [str(sources / it) for it in names if it.endswith(".java")]
    options = ["-nowarn", "--patch-module", f"java.base={sources}/java.base", "-d", "classes"]
    return Workload([str(home / "bin/javac"), *options, *files])


def tsc() -> Workload:
    """The TypeScript compiler checks its own declarations, and those of the browser."""
    library = CACHE / "typescript/node_modules/typescript/lib"
    options = ["--noEmit", "--lib", "esnext,dom", f"{library}/typescript.d.ts"]
    return Workload([f"{CACHE}/node24/bin/node", f"{library}/tsc.js", *options])


class PySpy(Recorder):
    name = "py-spy --native"

    def command(self, rate: int) -> list[str]:
        options = ["--native", "--subprocesses", "-r", str(rate), "-f", "raw", "-o", self.output]
        return ["py-spy", "record", *options, "--"]

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        lines = Path(self.output).read_text().splitlines()
        return sum(int(line.rpartition(" ")[2]) for line in lines), 0


def python() -> Workload:
    """A web service with numpy answers its own client."""
    service = Path(__file__).resolve().parents[2] / "tests/workloads/python/service.py"
    interpreter = str(CACHE / "python-numpy/bin/python3")
    stops = Counting("ringtap --stop-at-sample", "ringtap", ["--no-deep-copy", "--stop-at-sample"])
    command = ["env", "OPENBLAS_NUM_THREADS=1", interpreter, str(service), "200"]
    return Workload(command, [stops, PySpy()])


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "tsc": tsc,
    "javac": javac,
    "python": python,
}


def _difference(runs: list[Figures], native: list[Figures]) -> str:
    points = [it["slowdown"] - other["slowdown"] for it, other in zip(runs, native, strict=True)]
    if len(points) == 1:
        return f"{points[0]:.1f}"
    margin = t_95(len(points)) * stdev(points) / len(points) ** 0.5
    return f"{fmean(points):.1f} ± {margin:.1f}"


def _compare(name: str, workload: Workload, binaries: Sequence[Path], rounds: int) -> None:
    """The last release reads no runtime, so it stands for native sampling."""
    native = Counting("native sampling", binaries[1])
    recorders = [Counting("ringtap", binaries[0]), native, *workload.recorders]
    runs: dict[Recorder, list[Figures]] = {recorder: [] for recorder in recorders}
    unprofiled_seconds(workload.command)  # fills the page cache
    for turn in range(rounds):
        alone = unprofiled_seconds(workload.command)
        first = turn % len(recorders)
        for recorder in [*recorders[first:], *recorders[:first]]:
            figures = measure(recorder, RATE, workload.command, judge_stacks=False)
            figures["slowdown"] = 100 * (figures["workload"] / alone - 1)
            runs[recorder].append(figures)
    print(f"\n| {name}, {RATE} Hz: " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for recorder, own in runs.items():
        cells = [
            recorder.name,
            f"{median(it['samples'] for it in own):,.0f}",
            f"{median(it['cpu'] for it in own) * RATE / 1e4:.2f}",
            f"{fmean(it['slowdown'] for it in own):.1f}",
            "" if recorder is native else _difference(own, runs[native]),
            f"{recorder.complete:.1f}" if isinstance(recorder, Counting) else "",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


def run(names: Sequence[str], binaries: Sequence[Path], rounds: int) -> None:
    """`binaries` are today's recorder and the last release's."""
    for name in names:
        _compare(name, WORKLOADS[name](), binaries, rounds)
