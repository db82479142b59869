"""How to run each recorder, and how to count what it recorded."""

import gzip
import json
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from roots import is_root, load_address


def _lines(*command: str) -> Iterator[str]:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, errors="replace"
    ) as reader:
        yield from reader.stdout or ()


def _number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    return int(found[1].replace(",", "")) if found else 0


def _simpleperf_roots(path: str) -> Iterator[bool]:
    outermost, address = None, 0
    options = ["--show-callchain", "--remove-gaps", "0", "-i", path]
    for line in _lines("simpleperf", "report-sample", *options):
        key, _, value = line.strip().partition(": ")
        if key == "vaddr_in_file":
            address = int(value, 16)
        elif key == "file":
            outermost = (value, address)
        elif key == "sample:" and outermost:
            yield is_root(*outermost)
    if outermost:
        yield is_root(*outermost)


class Recorder:
    """A program under test. It runs in a directory of its own."""

    name = ""
    output = "out.data"

    def command(self, rate: int) -> list[str]:
        """The command line, up to the workload."""
        raise NotImplementedError

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        """The samples of the last run, given all that it printed."""
        raise NotImplementedError

    def missed(self, log: str) -> int | None:
        """Samples that the kernel did not take, for a recorder that asks."""
        return None

    def roots(self) -> Iterator[bool]:
        """Whether each stack of the last run is whole."""
        return iter(())


class Ringtap(Recorder):
    name = "ringtap"

    def __init__(self, program: str = "ringtap", options: Sequence[str] = ()) -> None:
        self.program, self.options = program, options

    def command(self, rate: int) -> list[str]:
        options = ["-f", str(rate), "-o", self.output, "--stats", "stats.json"]
        return [self.program, "record", *self.options, *options]

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        stats = json.loads(Path("stats.json").read_text())
        return stats["samples"], stats["lost"]

    def missed(self, log: str) -> int:
        return _number(r'"missed": (\d+)', Path("stats.json").read_text())

    def roots(self) -> Iterator[bool]:
        return _simpleperf_roots(self.output)


class RingtapTrace(Ringtap):
    name = "ringtap, Perfetto"
    output = "out.pftrace"

    def roots(self) -> Iterator[bool]:
        return iter(())


class RingtapPprof(Ringtap):
    """It rotates as often as a push does, so that a lasting run includes the writing."""

    name = "ringtap, pprof"
    output = "out.pb.gz"

    def __init__(self) -> None:
        super().__init__(options=["--rotate", "10"])


class RingtapPush(Ringtap):
    name = "ringtap, push"

    def __init__(self, url: str) -> None:
        super().__init__(options=["--push", url, "--spool", "spool"])

    def command(self, rate: int) -> list[str]:
        return [self.program, "record", *self.options, "-f", str(rate), "--stats", "stats.json"]


class RingtapJoining(Ringtap):
    """Without any capability, which leaves what an ordinary user has: no kernel frames, no BPF."""

    name = "ringtap, no privilege"

    def command(self, rate: int) -> list[str]:
        return ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *super().command(rate)]


class Samply(Recorder):
    name = "samply"
    output = "out.json.gz"

    def command(self, rate: int) -> list[str]:
        return ["samply", "record", "--save-only", "-r", str(rate), "-o", self.output]

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        profile = json.loads(gzip.decompress(Path(self.output).read_bytes()))
        kept = sum(thread["samples"]["length"] for thread in profile["threads"])
        return kept, _number(r"Lost (\d+) events", log)

    def roots(self) -> Iterator[bool]:
        profile = json.loads(gzip.decompress(Path(self.output).read_bytes()))
        for thread in profile["threads"]:
            stacks, frames = thread["stackTable"], thread["frameTable"]
            outermost: list[int] = []
            for prefix, frame in zip(stacks["prefix"], stacks["frame"], strict=True):
                outermost.append(frame if prefix is None else outermost[prefix])
            for stack in thread["samples"]["stack"]:
                if stack is None:
                    continue
                frame = outermost[stack]
                resource = thread["funcTable"]["resource"][frames["func"][frame]]
                library = thread["resourceTable"]["lib"][resource] if resource >= 0 else None
                path = "" if library is None else profile["libs"][library]["path"]
                yield is_root(path, frames["address"][frame] + load_address(path))


class Simpleperf(Recorder):
    name = "simpleperf"

    def command(self, rate: int) -> list[str]:
        options = ["-e", "cpu-clock", "-f", str(rate), "-g", "-o", self.output]
        return ["simpleperf-device", "record", *options]

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        return _number(r"Samples recorded: ([\d,]+)", log), _number(r"Samples lost: ([\d,]+)", log)

    def roots(self) -> Iterator[bool]:
        # Off Android it writes empty properties, which its own reader refuses.
        data = Path(self.output).read_bytes()
        Path("readable.data").write_bytes(re.sub(rb"(android_[a-z_]+)[a-z]\0\0", rb"\1\0-\0", data))
        return _simpleperf_roots("readable.data")


class Perf(Recorder):
    """It stores 8 KB of each stack, and unwinds later: that cost is not in its figures."""

    name = "perf"

    def command(self, rate: int) -> list[str]:
        options = ["-e", "cpu-clock", "-F", str(rate), "--call-graph", "dwarf", "-o", self.output]
        return ["perf", "record", "--no-buildid-cache", *options]

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        script = ["perf", "script", "-i", self.output, "-F", "tid", "--show-lost-events"]
        lost = [_number(r"PERF_RECORD_LOST lost (\d+)", line) for line in _lines(*script)]
        return lost.count(0), sum(lost)

    def roots(self) -> Iterator[bool]:
        outermost = None
        script = ["perf", "script", "-i", self.output, "-F", "tid,ip,dso", "--no-inline"]
        for line in _lines(*script):
            if frame := re.match(r"\t *(\w+) \((.*)\)", line):
                outermost = (frame[2], int(frame[1], 16) + load_address(frame[2]))
            elif not line.strip():
                yield outermost is not None and is_root(*outermost)
                outermost = None


class Floor(Recorder):
    """Asks the kernel for what ringtap does, and throws it away: no recorder can cost less."""

    name = "floor"

    def command(self, rate: int) -> list[str]:
        return ["floor", str(rate), "32768", "0", "2048" if rate > 8000 else "1024"]

    def kept_and_lost(self, log: str) -> tuple[int, int]:
        return _number(r'"samples":(\d+)', log), _number(r'"lost":(\d+)', log)

    def missed(self, log: str) -> int:
        return _number(r'"missed":(\d+)', log)
