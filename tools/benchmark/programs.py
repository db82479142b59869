"""How many stacks are complete and named, on other people's programs as Debian ships them."""

import json
import re
import subprocess
from pathlib import Path

# Each has its language, and a shell command that keeps it busy for a second or more.
PROGRAMS = {
    "SQLite": (
        "C",
        (
            "sqlite3 :memory: 'create table t as with recursive n(i) as (select 1 union all"
            " select i + 1 from n where i < 600000) select hex(randomblob(8)) a from n;"
            " create index x on t(a)'"
        ),
    ),
    "Perl": ("C", "perl -e '$h{$_ % 99991} .= sprintf(q(%x), $_) =~ s/a/b/r for 1..2000000'"),
    "PHP": (
        "C",
        "php -r 'for ($i = 0; $i < 2500000; $i++) json_decode(json_encode([$i, md5($i)]));'",
    ),
    "CMake": ("C++", "cmake -P loop.cmake"),
    "ripgrep": ("Rust", r"rg -c '\w+_\w{5}\(' /usr/include /usr/lib/python3 /usr/share/perl"),
    "shfmt": ("Go", "shfmt long.sh"),
    "ocamlopt": ("OCaml", "ocamlopt.opt -S -c long.ml"),
    "Free Pascal": ("Pascal", "fpc -O2 -Cn long.pas"),
    "Erlang": (
        "C and a JIT",
        (
            "erl +JPperf true -noshell -eval"
            " '[lists:sort([rand:uniform() || _ <- lists:seq(1, 20000)]) || _ <- lists:seq(1, 25)], halt().'"
        ),
    ),
    "ShellCheck": ("Haskell", "shellcheck short.sh"),
}

UNNAMED = re.compile(r"\+0x[0-9a-f]+$|^0x[0-9a-f]+$")


def _write_inputs() -> None:
    def each(text: str, count: int) -> str:
        return "".join(text.replace("@", str(number)) for number in range(count))

    shell = 'f@() {\n  for x in "$@"; do [ -e "$x" ] && echo "${x%.*}" | tr a b; done\n}\n'
    pascal = "function f@(x: longint): longint; var i: longint; begin f@ := @;\n"
    pascal += "for i := 1 to x do if odd(i) then f@ := f@ * i + x else writeln(i) end;\n"
    files = {
        "loop.cmake": 'foreach(i RANGE 60000)\nstring(REGEX REPLACE "1+" "x" out "${i}")\nendforeach()\n',
        "long.sh": each(shell, 40_000),
        "short.sh": "#!/bin/sh\n" + each(shell, 300),
        "long.ml": each(
            "let f@ l = List.fold_left (fun a x -> if x > @ then a + x else a) 0 l\n", 1500
        ),
        "long.pas": "program long;\n" + each(pascal, 4000) + "begin end.\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)


def _named_shares(folded: str) -> tuple[float, float]:
    """The percentage of stacks in which every frame has a name, and that of frames that have one."""
    stacks = named_stacks = frames = named_frames = 0
    for line in folded.splitlines():
        stack, count = line.rsplit(" ", 1)
        is_named = [not UNNAMED.search(name) for name in stack.split(";")[1:]]
        stacks += int(count)
        named_stacks += int(count) * all(is_named)
        frames += int(count) * len(is_named)
        named_frames += int(count) * sum(is_named)
    return 100 * named_stacks / stacks, 100 * named_frames / frames


def run(recorder: str) -> None:
    _write_inputs()
    print("\n| Program | Written in | Samples | Complete % | Named stacks % | Named frames % |")
    print("|---" * 6 + "|")
    for name, (language, command) in PROGRAMS.items():
        folded = Path(f"{name}.folded")
        options = ["-f", "1000", "--stats", "stats.json", "-o", str(folded)]
        record = [recorder, "record", *options, "sh", "-c", f"exec {command}"]
        subprocess.run(record, capture_output=True, check=False)  # ShellCheck finds faults
        stats = json.loads(Path("stats.json").read_text())
        Path("stats.json").unlink()
        complete = 100 * (1 - stats["stacks"]["cut"] / stats["samples"])
        stacks, frames = _named_shares(folded.read_text())
        cells = [
            name,
            language,
            f"{stats['samples']:,}",
            *(f"{it:.1f}" for it in (complete, stacks, frames)),
        ]
        print("| " + " | ".join(cells) + " |", flush=True)
