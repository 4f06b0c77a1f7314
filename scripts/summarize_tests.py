"""Prints `N passed, N failed` from the build events of a `bazel test`."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path


def count_targets(lines: Iterable[str]) -> tuple[int, int]:
    """Counts the tests that passed, and the targets that failed to build or to pass."""
    passed: set[str] = set()
    failed: set[str] = set()
    for line in lines:
        if not line.endswith("\n"):  # Bazel was killed while writing it.
            break
        event = json.loads(line)
        ((kind, identity),) = event["id"].items()
        if event.get("aborted", {}).get("reason") == "SKIPPED":
            continue
        if kind == "testSummary":
            status = event.get(kind, {}).get("overallStatus")
            (passed if status in ("PASSED", "FLAKY") else failed).add(identity["label"])
        elif kind in ("targetConfigured", "targetCompleted"):
            built = event.get("completed", {}).get("success") or "configured" in event
            if not built:
                failed.add(identity["label"])
    return len(passed), len(failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path, help="written by --build_event_json_file")
    parser.add_argument("status", type=int, help="Bazel's exit status")
    args = parser.parse_args()
    with args.events.open() as lines:
        passed, failed = count_targets(lines)
    if args.status != 0:  # A broken BUILD file or a bad flag fails no target.
        failed = max(failed, 1)
    print(f"{passed} passed, {failed} failed")


if __name__ == "__main__":
    main()
