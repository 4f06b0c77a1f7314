"""Writes compile_commands.json from Bazel's action graph."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# An editor writes no dependency files, and its clang may not read this one's precompiled header.
DROPPED_WITH_VALUE = {"-MF", "-include-pch"}


def bazel(*args: str) -> str:
    return subprocess.check_output([ROOT / "dev", "bazel", *args], cwd=ROOT, text=True)


def for_editor(arguments: list[str], output_base: str) -> list[str]:
    """Rewrites a command of Bazel's execution root to run in the repository's root."""
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument in DROPPED_WITH_VALUE:
            next(remaining)
        elif argument.startswith("external/"):
            kept.append(f"{output_base}/{argument}")
        elif argument != "-MD":
            kept.append(argument)
    return kept


def main() -> None:
    generated = bazel("query", r'filter("\.(h|inc)$", kind("generated file", //...))').split()
    bazel("build", "--show_result=0", *generated)
    output_base = bazel("info", "output_base").strip()
    graph = json.loads(bazel("aquery", "--output=jsonproto", 'mnemonic("CppCompile", //...)'))

    commands = {}
    for action in graph.get("actions", []):
        arguments = for_editor(action["arguments"], output_base)
        file = arguments[arguments.index("-c") + 1]
        commands[file] = {"directory": str(ROOT), "file": file, "arguments": arguments}
    path = ROOT / "compile_commands.json"
    path.write_text(json.dumps([commands[file] for file in sorted(commands)], indent=2) + "\n")
    print(f"Wrote {len(commands)} commands to {path}")


if __name__ == "__main__":
    main()
