#!/usr/bin/env bash
# seeds.sh DIR: makes small inputs for each parser in DIR/PARSER, most of them with the real tools.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"/{records,jitdump,dex,art,exidx,hotspot,v8,cpython,perf,perfetto,studio,pprof,firefox,script,folded} && cd "$1"
cp -r "$root"/fuzz/seeds/* .

gcc -O2 -static -s "$root/tests/workloads/chain.c" -o program
record() { perf record -q --no-buildid-cache --no-bpf-event -e cpu-clock:u -F 200 "$@" ./program 20; }
record --sample-identifier --sample-cpu --switch-events --call-graph dwarf,512 -o - >perf/piped
tail -c +17 perf/piped >records/dwarf
record --sample-identifier --sample-cpu -g -o - | tail -c +17 >records/chains
record -g -e page-faults -o perf/file
record -g -z -o perf/compressed
simpleperf-device record -e cpu-clock:u -f 200 -g --no-dump-kernel-symbols -o perf/simpleperf ./program 20 2>/dev/null
ringtap record -f 200 --trace-offcpu -o perf:perf/own -o perfetto:perfetto/own -o pprof:p.gz -o firefox:firefox/own \
  -o studio:studio/own -o script:script/own -o folded:folded/own sh -c './program 20; sleep 0.01' 2>/dev/null
simpleperf report-sample --protobuf --show-callchain --remove-gaps 0 -i perf/simpleperf -o studio/simpleperf
gunzip <p.gz >pprof/own
perf script --header -i perf/file >script/perf
samply import --save-only -o firefox/samply.json perf/file
smali assemble "$root/tests/android/Cart.smali" -o dex/cart

printf '1000 20 first\n0x1010 0x40 second one\n' >jitdump/map
python3 - <<'END'
import re, zlib
from pathlib import Path
from struct import pack

# Field 50 of each packet holds more packets, compressed.
trace = Path("perfetto/own").read_bytes()
starts = re.finditer(rb"\x92\x03[\x80-\xff]*[\x00-\x7f](?=\x78\x5e)", trace)
Path("perfetto/plain").write_bytes(b"".join(zlib.decompressobj().decompress(trace[it.end():]) for it in starts))

def record(kind, body):
    return pack("<IIQ", kind, 16 + len(body), 5) + body

table = bytes.fromhex("12000000 00000000 017a5200 01781001 030c0708 9001 10000000 1a000000 00100000 40000000 00410e10")
Path("jitdump/dump").write_bytes(
    pack("<4s5I2Q", b"DTiJ", 1, 40, 62, 0, 1, 1, 0)
    + record(4, pack("<3Q", len(table), 0, 0) + table)
    + record(0, pack("<5Q", 1, 0x1000, 0x1000, 0x40, 1) + b"first\0")
    + record(1, pack("<4Q", 1, 0, 0x1000, 0x2000))
)
# Eight entries for the Thumb code after them: push {r4, lr}; bl to itself; pop {r4, pc}.
entries = b"".join(pack("<2I", 64, 0x80A8B0B0) for _ in range(8))
Path("exidx/thumb").write_bytes(entries + 8 * bytes.fromhex("10b5 fff7fdff 10bd"))
dex = Path("dex/cart").read_bytes()
descriptor = pack("<3Q8s4IQ", 1, 0, 56, b"Android2", 0, 56, 48, 2, 9)
# Each word points to the next, so that every list goes on to the end.
Path("cpython/links").write_bytes(pack("<1024Q", *range(8, 8200, 8)))
Path("art/list").write_bytes(descriptor + pack("<6Q", 0, 0, 104, len(dex), 9, 2) + dex)

# Five maps, and then a closure, its function, bytecode, scope, script and name, and a frame of it.
objects = [[0, kind << 32] for kind in (136, 128, 134, 135, 8)]
def pointer(index):
    return 0x10000 + 128 * index + 1
objects += [
    [pointer(0), 0, 0, pointer(6), pointer(6)],
    [pointer(0), pointer(7), pointer(8), pointer(8), pointer(9), pointer(9)],
    [pointer(1)],
    [pointer(2), 0, 0, 0, pointer(10), 0, pointer(10)],
    [pointer(3), pointer(10), pointer(10)],
    [pointer(4), 1 << 32, ord("f")],
    [0] * 12 + [pointer(7), 1, pointer(5), pointer(5)],
    [0],
]
Path("v8/heap").write_bytes(b"".join(pack(f"<{len(it)}Q", *it).ljust(128, b"\0") for it in objects))
END
