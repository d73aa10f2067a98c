"""Rebuilds rocmfix's operator tables from a git checkout of MIGraphX that has its tags.

    python tools/operator_tables.py ../AMDMIGraphX

Each ROCm release is read at its last tag. The checkout's files are left as they are.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

TABLES = Path(__file__).parents[1] / "rocmfix/runners/migraphx/operators.json"
OLDEST = (5, 2)
_PARSERS = "src/onnx/*.cpp"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_LIST = re.compile(r"\boperators\(\)\s*(?:const\s*)?\{([^;]*);")


def git(checkout: Path, *words: str) -> str:
    done = subprocess.run(["git", "-C", checkout, *words], capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"error: git {words[0]} failed in {checkout}: {done.stderr.strip() or 'it found nothing'}")
    return done.stdout


def last_tags(checkout: Path) -> dict[str, str]:
    """By release, the oldest first."""
    tags = re.findall(r"^(rocm-(\d+\.\d+(?:\.\d+)*))$", git(checkout, "tag", "--list"), re.MULTILINE)
    numbered = sorted((tuple(map(int, version.split("."))), tag) for tag, version in tags)
    return {f"{number[0]}.{number[1]}": tag for number, tag in numbered if number >= OLDEST}


def version_at(checkout: Path, ref: str) -> str:
    found = re.search(r"rocm_setup_version\(VERSION\s+(\d+\.\d+)", git(checkout, "show", f"{ref}:CMakeLists.txt"))
    return found[1] if found else sys.exit(f"error: the CMakeLists.txt of {ref} states no version")


def operators_at(checkout: Path, ref: str) -> set[str]:
    """Each parser returns its operators as {"Name"} or {"Name", "what it becomes"}."""
    source = _COMMENT.sub("", git(checkout, "grep", "-h", "", ref, "--", _PARSERS))
    lists = {body: re.findall(r'\{\s*"(\w+)"', body) for body in _LIST.findall(source)}
    unread = [" ".join(body.split()) for body, names in lists.items() if not names]
    if unread or not lists:
        sys.exit(f"error: {ref} lists its operators in a form that this script cannot read: {unread or 'no list'}")
    return {name for names in lists.values() for name in names}


def tables(checkout: Path, develop: str) -> str:
    refs = last_tags(checkout)
    if not refs:
        sys.exit(f"error: {checkout} has no tag such as rocm-7.2.0; run `git fetch --tags` there")
    lines, before = [], set[str]()
    for release, ref in {**refs, "develop": develop}.items():
        now = operators_at(checkout, ref)
        entry = {"migraphx": version_at(checkout, ref), "adds": sorted(now - before)}
        entry |= {"removes": sorted(before - now)} if before - now else {}
        lines.append(f' "{release}": {json.dumps(entry)}')
        before = now
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--develop", default="develop", metavar="REF", help="the development branch")
    parser.add_argument("--output", type=Path, default=TABLES, metavar="FILE", help="the file to write")
    arguments = parser.parse_args()
    arguments.output.write_text(tables(arguments.checkout, arguments.develop), encoding="utf-8")


if __name__ == "__main__":
    main()
