"""Runs ringtap and its peers in turn, and prints the medians as Markdown tables."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from statistics import median

import converting
import gate
import page
import paired
import programs
import pushing
import real
import runtimes
import steady
from measure import Figures, measure, start_to_exit, unprofiled_seconds
from recorders import (
    Floor,
    Perf,
    Recorder,
    Ringtap,
    RingtapJoining,
    RingtapPprof,
    RingtapPush,
    RingtapTrace,
    Samply,
    Simpleperf,
)

SOURCES = Path(__file__).resolve().parents[2] / "tests" / "workloads"
MANIFEST = SOURCES.parents[1] / "proto" / "Cargo.toml"
BUILT = [
    SOURCES.parents[1] / "target/release/ringtap",
    Path(os.environ["RINGTAP_CACHE"], "released/target/release/ringtap"),
]
PEERS = [Samply(), Simpleperf(), Perf()]
TITLES = {
    "cpu": "CPU µs a sample",
    "slowdown": "Slowdown %",
    "lost": "Lost %",
    "missed": "Missed %",
    "whole": "Whole %",
    "bytes": "Bytes a sample",
    "memory": "Peak MB",
    "own": "Beyond the rings, MB",
    "exit": "Exit ms",
    "total": "Start to exit, ms",
}
COSTS = ["cpu", "slowdown", "lost", "missed", "whole", "bytes", "memory", "own", "exit"]
COMPARED = {"cpu", "slowdown", "memory", "exit", "total"}
ROUNDS, PAIRED_ROUNDS = 3, 12


def build(source: str, output: str = "", *flags: str, compiler: str = "gcc") -> str:
    program = str(Path(output or source).resolve())
    options = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", *flags]
    subprocess.run([compiler, *options, f"{SOURCES}/{source}.c", "-o", program, "-ldl"], check=True)
    return program


def print_table(title: str, runs: dict[str, list[Figures]], columns: list[str]) -> None:
    """Beside a peer's figure stands ringtap's share of it."""
    print(f"\n| {title} | " + " | ".join(TITLES[column] for column in columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for name, figures in runs.items():
        cells = [name]
        for column in columns:
            values = [run[column] for run in figures if column in run]
            cell = (
                f"{median(values):.{2 if column in ('lost', 'missed', 'whole') else 1}f}"
                if values
                else ""
            )
            if column in COMPARED and not name.startswith("ringtap") and median(values) > 0:
                cell += f" ({median(run[column] for run in runs['ringtap']) / median(values):.2f})"
            cells.append(cell)
        print("| " + " | ".join(cells) + " |", flush=True)


def compare(
    title: str,
    workload: list[str],
    rate: int,
    recorders: Sequence[Recorder],
    columns: list[str],
    rounds: int,
) -> None:
    runs: dict[str, list[Figures]] = {recorder.name: [] for recorder in recorders}
    for turn in range(rounds):
        alone = unprofiled_seconds(workload)
        first = turn % len(recorders)
        for recorder in [*recorders[first:], *recorders[:first]]:
            figures = measure(
                recorder, rate, workload, judge_stacks=turn == 0 and "whole" in columns
            )
            figures["slowdown"] = 100 * (figures["workload"] / alone - 1)
            runs[recorder.name].append(figures)
    print_table(title, runs, columns)


def mixed_for(seconds: float) -> list[str]:
    workload = [build("mixed"), build("mixed_lib", "libmixed.so", "-shared", "-fPIC")]
    return [*workload, str(int(seconds * 20_000 / unprofiled_seconds([*workload, "20000"])))]


def one_compile() -> list[str]:
    metadata = ["cargo", "metadata", "--format-version=1", f"--manifest-path={MANIFEST}"]
    packages = json.loads(subprocess.check_output(metadata))["packages"]
    crate = next(it["targets"][0]["src_path"] for it in packages if it["name"] == "regex-lite")
    features = ['--cfg=feature="std"', '--cfg=feature="string"']
    return ["rustc", "-O", "--edition=2021", "--crate-type=lib", *features, crate]


def cargo_build(*packages: str) -> list[str]:
    subprocess.run(["cargo", "fetch", "--locked", f"--manifest-path={MANIFEST}"], check=True)
    options = ["--offline", "-j2", f"--manifest-path={MANIFEST}", "--target-dir", "target"]
    return ["cargo", "build", *options, *(f"--package={it}" for it in packages)]


def mixed(options: argparse.Namespace) -> None:
    """two threads in 512 call paths, 30 frames deep, for 5 s"""
    workload = mixed_for(5)
    recorders = [Ringtap(), RingtapTrace(), *PEERS, Floor()]
    for rate in options.rates:
        compare(f"`mixed`, {rate} Hz", workload, rate, recorders, COSTS, options.rounds)


def slowdown(options: argparse.Namespace) -> None:
    """many short runs of `mixed`, because one run's slowdown is mostly noise"""
    recorders = [Ringtap(), Samply(), Simpleperf(), Floor()]
    compare("`mixed`, 4000 Hz", mixed_for(1), 4000, recorders, ["slowdown"], 7 * options.rounds)


def lasting(_: argparse.Namespace) -> None:
    """the cost at 100 Hz once a recording is under way"""
    workload = mixed_for(1000)
    print("\n| `mixed`, 100 Hz | % of a core |\n|---|---|")
    for recorder in [Ringtap(), RingtapTrace(), Samply()]:
        shares, _rate = steady.shares(recorder, 100, workload, 15)
        print(f"| {recorder.name} | {100 * sum(shares.values()):.2f} |", flush=True)


def throughput(_: argparse.Namespace) -> None:
    """the samples that a second of CPU time takes through the pipeline, and through each thread"""
    # With a trap, the shell lets the compile under way finish, so that none outlives the recording.
    compiles = ["sh", "-c", 'trap exit TERM; while "$@"; do :; done', "sh", *one_compile()]
    workloads = {"`mixed`": mixed_for(1000), "`rustc`": compiles}
    print("\n| 20 kHz | To | All threads | One worker | The output thread |\n" + "|---" * 5 + "|")
    with pushing.receiver() as url:
        outputs = {
            "perf.data": Ringtap(),
            "Perfetto": RingtapTrace(),
            "pprof": RingtapPprof(),
            "A push": RingtapPush(url),
        }
        for (name, workload), (output, recorder) in product(workloads.items(), outputs.items()):
            shares, rate = steady.shares(recorder, 20_000, workload, 10)
            costs = sum(shares.values()), shares["ringtap"], shares["ringtap-output"]
            cells = " | ".join(f"{round(rate / cost, -3):,.0f}" for cost in costs)
            print(f"| {name} | {output} | {cells} |", flush=True)


def node(options: argparse.Namespace) -> None:
    """JavaScript under Node, with a jitdump"""
    workload = ["node", "--perf-prof", f"{SOURCES}/jit.js", "24000"]
    columns = ["cpu", "lost", "memory", "exit"]
    compare("Node, 4000 Hz", workload, 4000, [Ringtap(), Samply()], columns, options.rounds)


def forky(options: argparse.Namespace) -> None:
    """500 children of 5 to 10 ms each"""
    recorders = [Ringtap(), *PEERS]
    compare("`forky`, 4000 Hz", [build("forky")], 4000, recorders, COSTS, options.rounds)


def mappings(options: argparse.Namespace) -> None:
    """the cost of an executable mapping, among 6,000 and among 60,000"""
    program = build("mappings")
    print("\n| `mappings`, 4000 Hz | CPU ms | CPU µs a mapping | Peak MB |\n|---|---|---|---|")
    for count in (6_000, 60_000):
        workload = [program, str(count)]
        runs = [measure(Ringtap(), 4000, workload, False) for _ in range(options.rounds)]
        cpu, memory = (median(run[key] for run in runs) for key in ("total_cpu", "memory"))
        print(f"| {count:,} | {cpu * 1e3:.0f} | {cpu * 1e6 / count:.1f} | {memory:.0f} |")


def cargo(options: argparse.Namespace) -> None:
    """a real build on two jobs, of one of our crates with its dependencies"""
    columns = ["cpu", "lost", "memory", "exit"]
    compare("`cargo build`, 1000 Hz", cargo_build(), 1000, [Ringtap(), Samply()], columns, 1)


# All of proto's build would leave time for too few rounds.
SMALL_CRATES = ["thiserror", "bytes", "fastrand", "foldhash", "hex", "indexmap", "rustc-demangle"]
PAIRED_WORKLOADS: dict[str, Callable[[], tuple[int, list[str]]]] = {
    "mixed": lambda: (4000, mixed_for(2)),
    "rustc": lambda: (1000, [*one_compile(), "-g"]),
    "cargo": lambda: (1000, cargo_build(*SMALL_CRATES)),
}


def released(options: argparse.Namespace) -> None:
    """today's recorder against the last release's, on `mixed`, one compile and a build"""
    workloads = {name: PAIRED_WORKLOADS[name]() for name in options.workloads}
    today, last_release = options.binaries
    own_options = ["--unwinder", options.unwinder] if options.unwinder else []
    paired.run((today, own_options), last_release, workloads, options.rounds)


def real_costs(options: argparse.Namespace) -> None:
    """the recorder's CPU time beside samply's, on seven real programs"""
    workloads: dict[str, Callable[[], list[str]]] = {
        "`rustc`": lambda: [*one_compile(), "-g"],
        "`cargo build`": lambda: cargo_build(*SMALL_CRATES),
        "`g++`": lambda: ["g++", "-c", "-O2", f"{SOURCES}/templates.cpp"],
        "Python": lambda: ["python3.13", f"{SOURCES}/script.py", "3"],
        "Node": lambda: runtimes.tsc().command,
        "Shell pipelines": lambda: ["sh", "-c", real.PIPELINE],
        "PostgreSQL": real.pgbench,
    }
    real.run(workloads, options.rounds)


def exact(options: argparse.Namespace) -> None:
    """what `rustc` itself pays for the exact copy of its deep stacks"""
    real.cost_of_exact_copy([*one_compile(), "-g"], 8 * options.rounds)


def fleet(_: argparse.Namespace) -> None:
    """a control group of 200 busy processes at 19 Hz, pushed, once under way"""
    pushing.run(["nice", *mixed_for(1000)], 200, 30)


def stacks(_: argparse.Namespace) -> None:
    """how many stacks are whole: at depth, through runtimes, and in compilers"""
    deep, trees = build("deep"), str(Path("trees").resolve())
    subprocess.run(["go", "build", "-o", trees, f"{SOURCES}/trees.go"], check=True)
    templates = ["g++", "-c", f"{SOURCES}/templates.cpp"]
    workloads = {
        "`deep`": [deep, "80"],
        "`deep N ramp`": [deep, "80", "ramp"],
        "`jit.js`": ["node", "--perf-prof", f"{SOURCES}/jit.js"],
        "Python": ["python3.13", f"{SOURCES}/script.py", "3"],
        "`rustc`": one_compile(),
        "`g++`": [*templates, "-O2"],
        "`g++`, deep templates": [*templates, "-DDEPTH=850"],
        "Go": [trees, "2000"],
    }
    recorders = [Ringtap(), RingtapJoining(), *PEERS]
    print("\n| Whole %, 1000 Hz | " + " | ".join(it.name for it in recorders) + " |")
    print("|---" * (len(recorders) + 1) + "|")
    for name, workload in workloads.items():
        runs = (measure(recorder, 1000, workload, judge_stacks=True) for recorder in recorders)
        print(f"| {name} | " + " | ".join(f"{run['whole']:.2f}" for run in runs) + " |", flush=True)


def guest(options: argparse.Namespace) -> None:
    """`mixed` on an emulated arm64 machine, with the binaries that a phone would run"""
    home, compiler = Path("arm64").resolve(), "aarch64-linux-gnu-gcc"
    home.mkdir()
    for library in ("libc.so.6", "ld-linux-aarch64.so.1"):
        shutil.copy(f"/usr/aarch64-linux-gnu/lib/{library}", home)
    shutil.copy(SOURCES.parents[1] / "target/device/arm64/ringtap", home)
    simpleperf = Path(os.environ["RINGTAP_CACHE"], "simpleperf/bin/android/arm64/simpleperf")
    shutil.copy(simpleperf, home / "simpleperf-device")
    libc = f"-Wl,-rpath,{home},--dynamic-linker,{home}/ld-linux-aarch64.so.1"
    build("stamp", "arm64/stamp", libc, compiler=compiler)
    workload = [
        build("mixed", "arm64/mixed", libc, compiler=compiler),
        build("mixed_lib", "arm64/libmixed.so", "-shared", "-fPIC", compiler=compiler),
        "30000",
    ]
    runs: dict[str, list[Figures]] = {"ringtap": [], "simpleperf": []}
    for recorder in [Ringtap(), Simpleperf()] * options.rounds:
        figures = measure(recorder, 1000, workload, judge_stacks=True, in_guest=True)
        runs[recorder.name].append(figures)
    print_table("`mixed` on arm64, 1000 Hz", runs, ["cpu", "lost", "whole", "exit"])


def compare_totals(
    title: str, recorders: Sequence[Recorder], target: list[str], rounds: int
) -> None:
    runs: dict[str, list[Figures]] = {recorder.name: [] for recorder in recorders}
    for recorder in [*recorders] * rounds:
        runs[recorder.name].append({"total": start_to_exit(recorder, target)})
    print_table(title, runs, ["total"])


def true(options: argparse.Namespace) -> None:
    """the cost of starting and stopping"""
    compare_totals("`true`", [Ringtap(), *PEERS], ["true"], 3 * options.rounds)


def attach(options: argparse.Namespace) -> None:
    """attaching to 2,000 threads, and leaving them again"""
    with subprocess.Popen([build("threads"), "2000"]) as threads:
        try:
            while not Path("ready").exists() and threads.poll() is None:
                time.sleep(0.01)
            target = ["-p", str(threads.pid), "true"]
            compare_totals("2,000 threads", [Ringtap(), Perf()], target, options.rounds)
        finally:
            threads.kill()


def convert(options: argparse.Namespace) -> None:
    """reading perf's recordings, beside perf script, inferno and samply"""
    framed = "-fno-omit-frame-pointer"
    library = build("mixed_lib", "libframed.so", "-shared", "-fPIC", framed)
    deep = [build("mixed", "framed", framed), library, "1000000000"]
    shallow = ["sh", "-c", '"$0" 1000000 & "$0" 1000000', build("chain")]
    converting.run(deep, shallow, options.samples, options.rounds)


def html_page(options: argparse.Namespace) -> None:
    """the size and the speed of the HTML page, for a million samples"""
    library = build("mixed_lib", "libmixed.so", "-shared", "-fPIC")
    workloads = {
        "`mixed`": [build("mixed"), library, "1000000000"],
        "`rustc`, twice at once": ["sh", "-c", '"$@" -o a & "$@" -o b; wait', "sh", *one_compile()],
    }
    page.run(workloads, options.samples, options.rounds, options.report_html)


def real_programs(_: argparse.Namespace) -> None:
    """how many stacks are complete and named, on ten of Debian's programs"""
    programs.run("ringtap")


def languages(options: argparse.Namespace) -> None:
    """the cost of Java, Python and JavaScript frames, in rounds paired with native sampling"""
    runtimes.run(options.runtimes, options.binaries, options.rounds)


def gate_trials(options: argparse.Namespace) -> None:
    """how often --fail-above 10% --average fails on `inlined.cc`: unchanged, and 30% slower"""
    gate.run(SOURCES / "inlined.cc", options.trials)


SCENARIOS: dict[str, Callable[[argparse.Namespace], None]] = {
    it.__name__: it
    for it in (mixed, slowdown, lasting, forky, node, cargo, true, attach, stacks, guest, convert)
} | {"mappings": mappings, "programs": real_programs, "released": released, "runtimes": languages}
SCENARIOS["page"] = html_page
SCENARIOS["gate"] = gate_trials
SCENARIOS |= {"real": real_costs, "exact": exact, "fleet": fleet, "throughput": throughput}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__, allow_abbrev=False)
    listing = "; ".join(f"{name}: {scenario.__doc__}" for name, scenario in SCENARIOS.items())
    listing = listing.replace("%", "%%")  # argparse formats it
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=listing)
    parser.add_argument("--rounds", type=int, help=f"{ROUNDS}, or {PAIRED_ROUNDS} for `released`")
    parser.add_argument("--rates", type=int, nargs="+", default=[1000, 4000, 20000], metavar="HZ")
    parser.add_argument("--trials", type=int, default=20, help="for `gate`")
    parser.add_argument("--samples", type=int, default=1_000_000, help="for `convert` and `page`")
    parser.add_argument(
        "--report-html",
        type=lambda path: Path(os.environ["RINGTAP_CALLER_DIR"], path),
        default=Path(os.environ["RINGTAP_CACHE"], "simpleperf/report_html.py"),
        metavar="FILE",
        help="for `page`: simpleperf's script, to compare with",
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=PAIRED_WORKLOADS,
        default=list(PAIRED_WORKLOADS),
        help="for `released`",
    )
    parser.add_argument(
        "--runtimes",
        nargs="+",
        choices=runtimes.WORKLOADS,
        default=list(runtimes.WORKLOADS),
        help="the programs for `runtimes`",
    )
    parser.add_argument("--unwinder", help="for `released`: the --unwinder of today's recorder")
    parser.add_argument(
        "--binaries",
        nargs=2,
        type=lambda path: Path(os.environ["RINGTAP_CALLER_DIR"], path),
        metavar=("TODAY", "RELEASED"),
        help="for `released` or `runtimes` alone: compare these two, and build neither",
    )
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is called {unknown.pop()}: choose from {', '.join(SCENARIOS)}")
    rounds = options.rounds
    if rounds is not None and rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.binaries and options.scenarios not in (["released"], ["runtimes"]):
        parser.error("--binaries is for the scenario `released` or `runtimes` alone")
    for binary in options.binaries or ():
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            parser.error(f"{binary} is not a program")
    options.binaries = options.binaries or BUILT
    with tempfile.TemporaryDirectory(prefix="ringtap-bench-") as directory:
        os.chdir(directory)
        os.environ["PATH"] = f"{directory}:{os.environ['PATH']}"
        build("stamp")
        build("floor")
        if options.scenarios != ["released"]:
            print("Medians. In brackets: ringtap's figure divided by that one.")
        for name in options.scenarios or SCENARIOS:
            options.rounds = rounds or (PAIRED_ROUNDS if name == "released" else ROUNDS)
            SCENARIOS[name](options)


if __name__ == "__main__":
    main()
