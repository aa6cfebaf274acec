"""Prints the mutants that the tests catch, from one build for all.

    cargo mutants --list --json | screen_mutants.py [FILE_OF_NAMES_TO_SKIP...]

Each function's body becomes a `match` on an environment variable, with an arm for each of its mutants. Only a failed
test is a verdict here: a mutant that passes, hangs or does not compile in this form is left to cargo-mutants.
It rewrites sources in the current folder, and puts them back.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SWITCH = """
fn mutant() -> usize {
    static CHOSEN: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *CHOSEN.get_or_init(|| std::env::var("MUTANT").unwrap().parse().unwrap())
}
"""
TESTS_FAILED = 101

Span = tuple[int, int]


@dataclass(frozen=True)
class Mutant:
    number: int
    name: str
    file: Path
    body: Span
    mutated_body: str


def span_of(listed: dict[str, Any], text: str) -> Span:
    lines = text.split("\n")
    start, end = (
        sum(len(line) + 1 for line in lines[: place["line"] - 1]) + place["column"] - 1
        for place in (listed["span"]["start"], listed["span"]["end"])
    )
    return start, end


def in_bodies(listed: list[dict[str, Any]], file: Path, text: str) -> list[Mutant]:
    """The mutants of one file that can share a function with others."""
    spans = [(item, span_of(item, text)) for item in listed if Path(item["file"]) == file]
    # The arms of a `match` need one type, which `impl Trait` does not give them.
    bodies = sorted(
        span for item, span in spans if item["genre"] == "FnValue" and "impl " not in item["function"]["return_type"]
    )
    mutants = []
    for item, (start, end) in spans:
        body = next((body for body in bodies if body[0] <= start and end <= body[1]), None)
        if body and not item["skip"]:
            mutated = f"{text[body[0] : start]}{item['replacement']} {text[end : body[1]]}"
            mutants.append(Mutant(item["number"], item["name"], file, body, mutated))
    return mutants


def weave(text: str, mutants: list[Mutant]) -> str:
    for start, end in sorted({mutant.body for mutant in mutants}, reverse=True):
        own = (mutant for mutant in mutants if mutant.body == (start, end))
        arms = "".join(f"\n/* arm */ {mutant.number} => {{\n{mutant.mutated_body}\n}}" for mutant in own)
        text = f"{text[:start]}match crate::mutant() {{{arms}\n/* arm */ _ => {{\n{text[start:end]}\n}} }}{text[end:]}"
    return text


def blamed(span: dict[str, Any]) -> str:
    """The number of the arm that a compiler's error lies in."""
    while span["expansion"]:
        span = span["expansion"]["span"]
    before = "\n".join(Path(span["file_name"]).read_text().split("\n")[: span["line_start"]])
    return str(["", *re.findall(r"/\* arm \*/ (\w+)", before)][-1])


def build(package: str, sources: dict[Path, str], mutants: list[Mutant]) -> tuple[str, list[Mutant]]:
    """The test program, and the mutants in it."""
    while True:
        for file, text in sources.items():
            woven = weave(text, [mutant for mutant in mutants if mutant.file == file])
            file.write_text(woven + SWITCH if file.name == "lib.rs" else woven)
        print(f"Building {package} with {len(mutants)} mutants", file=sys.stderr)
        command = "cargo test --quiet --no-run --lib --profile mutants --no-default-features --message-format json"
        built = subprocess.run([*command.split(), "--package", package], capture_output=True, text=True, check=False)
        messages = [json.loads(line) for line in built.stdout.splitlines()]
        if built.returncode == 0:
            return next(message["executable"] for message in messages if message.get("executable")), mutants
        errors = [it["message"] for it in messages if it.get("message", {}).get("level") == "error"]
        broken = {blamed(span) for error in errors for span in error["spans"] if span["is_primary"]}
        rest = [mutant for mutant in mutants if str(mutant.number) not in broken]
        if rest == mutants:
            sys.exit("".join(error["rendered"] for error in errors) + built.stderr)
        mutants = rest


def first_failure(program: str, number: int, tests: list[str]) -> str | None:
    command = [program, "-Zunstable-options", "--fail-fast", "--exact", *tests]
    environment = {**os.environ, "MUTANT": str(number), "RUSTC_BOOTSTRAP": "1"}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=20, check=False)
    failure = re.search(r"^test (\S+) \.\.\. FAILED", ran.stdout, re.MULTILINE)
    return failure[1] if failure and ran.returncode == TESTS_FAILED else None


def screen(package: str, listed: list[dict[str, Any]]) -> None:
    files = {Path(item["file"]) for item in listed}
    root = Path(listed[0]["file"].split("/src/")[0], "src/lib.rs")
    sources = {file: file.read_text() for file in sorted({root, *files})}
    try:
        mutants = [mutant for file, text in sources.items() for mutant in in_bodies(listed, file, text)]
        program, mutants = build(package, sources, mutants)
    finally:
        for file, text in sources.items():
            file.write_text(text)
    if failure := first_failure(program, 0, []):
        sys.exit(f"error: {failure} fails with no mutant")
    # A test that caught one mutant of a file is likely to catch the next.
    likely: dict[Path, list[str]] = defaultdict(list)
    for mutant in mutants:
        tests = likely[mutant.file]
        try:
            if tests and first_failure(program, mutant.number, tests):
                print(mutant.name, flush=True)
            elif failure := first_failure(program, mutant.number, []):
                tests.append(failure)
                print(mutant.name, flush=True)
        except subprocess.TimeoutExpired:
            continue


def main() -> None:
    skipped = {name for file in sys.argv[1:] for name in Path(file).read_text().splitlines()}
    packages = defaultdict(list)
    for number, item in enumerate(json.loads(sys.stdin.read() or "[]"), start=1):
        packages[item["package"]].append({**item, "number": number, "skip": item["name"] in skipped})
    for package, listed in packages.items():
        if not all(item["skip"] for item in listed):
            screen(package, listed)


if __name__ == "__main__":
    main()
