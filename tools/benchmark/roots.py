"""One judge of whole stacks for every recorder, built on readelf."""

import functools
import re
import subprocess
from pathlib import Path

ENTRY_CODE_SIZE = 96
NO_RETURN_ADDRESS = r"DW_CFA_undefined: r(16 \(rip|30 \(x30)"
# Where goroutines and Go's threads begin, and where its scheduler starts afresh.
GO_ROOT = r"(\w{16}) +(\d+) FUNC .* runtime\.(?:goexit|mstart|rt0_go|mcall|morestack)(?:\.abi0)?\n"


def _readelf(path: str, *options: str) -> str:
    command = ["readelf", "--wide", *options, path]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


@functools.cache
def load_address(path: str) -> int:
    """The address of the file's first byte, which perf and samply count from."""
    first = re.search(r"LOAD +\S+ (\S+)", _readelf(path, "--program-headers"))
    return int(first[1], 16) if first else 0


@functools.cache
def _root_ranges(path: str) -> list[range]:
    if not Path(path).is_file():
        return []
    entry = re.search(r"Entry point address: +(\S+)", _readelf(path, "--file-header"))
    ranges = [range(int(entry[1], 16), int(entry[1], 16) + ENTRY_CODE_SIZE)] if entry else []
    for start, size in re.findall(GO_ROOT, _readelf(path, "--syms")):
        ranges.append(range(int(start, 16), int(start, 16) + int(size) + 1))
    root_cies = set()
    for block in _readelf(path, "--debug-dump=frames", "--debug-dump=no-follow-links").split(
        "\n\n"
    ):
        undefined = re.search(NO_RETURN_ADDRESS, block)
        if fde := re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", block):
            if undefined or fde[1] in root_cies:
                ranges.append(range(int(fde[2], 16), int(fde[3], 16) + 1))
        elif undefined:
            root_cies.add(block.split()[0])
    return ranges


@functools.cache
def is_root(path: str, address: int) -> bool:
    """Whether an outermost frame is an entry point, has no return address, or is the kernel's."""
    return "kernel" in path or any(address in extent for extent in _root_ranges(path))
