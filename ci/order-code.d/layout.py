"""Reads lld's map of the program, and prints the address of each function.

Given also a file with the addresses that were called, it prints the linker script that puts those functions together.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# What the kernel maps around a page that is touched.
FAULT_AROUND_BYTES = 64 << 10
MAP_LINE = re.compile(r"^ *(\w+) +\w+ +(\w+) +\d+ .*\.rcgu\.o:\((\.text\S*?\._[ZR]\S+)\)$", re.MULTILINE)
# The hashes in both of rustc's manglings, and LLVM's suffixes. All differ from build to build.
HASH = re.compile(r"17h[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]{8,11}(?=_)|\.llvm\.\d+$")
HEADING = """\
/* Written by ci/order-code. The functions that `cgperf serve` runs lie together, so that the rest of the program is
   not mapped along with them. A name that is missing or out of date costs some resident memory, and nothing else. */"""


class Function(NamedTuple):
    address: int
    size: int
    # It matches the section of each instance of a generic function.
    pattern: str


def read_map(path: Path) -> list[Function]:
    lines = MAP_LINE.findall(path.read_text())
    functions = [Function(int(address, 16), int(size, 16), HASH.sub("*", section)) for address, size, section in lines]
    return [function for function in functions if function.size > 0]


def patterns_to_gather(functions: list[Function], called: set[int]) -> list[str]:
    """Leaves out a pattern whose other instances take more room than the called ones cost where they are."""
    saved_bytes: Counter[str] = Counter()
    for function in functions:
        saved_bytes[function.pattern] += FAULT_AROUND_BYTES if function.address in called else -function.size
    return sorted(pattern for pattern, saved in saved_bytes.items() if saved > 0)


def main() -> None:
    functions = read_map(Path(sys.argv[1]))
    if not functions:
        sys.exit("error: the map names no function. Link with lld, as Rust does by default on x86-64.")
    if len(sys.argv) == 2:
        for function in functions:
            print(f"{function.address:x}")
        return
    called = {int(address, 16) for address in Path(sys.argv[2]).read_text().split()}
    print(HEADING)
    print("SECTIONS {\n  .text.serve : {")
    for pattern in patterns_to_gather(functions, called):
        print(f"    *({pattern})")
    print("  }\n} INSERT AFTER .text;")


if __name__ == "__main__":
    main()
