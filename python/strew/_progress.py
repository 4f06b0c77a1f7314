"""A line on the terminal that says what strew is busy with."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

_SECONDS_OF_SILENCE = 1.0


@contextlib.contextmanager
def progress(doing: str) -> Iterator[None]:
    """Shows it once the work has taken a while, and erases it afterwards."""
    terminal = sys.stderr
    # The processes that torchrun starts on a machine share one terminal.
    if not (terminal and terminal.isatty()) or os.environ.get("LOCAL_RANK", "0") != "0":
        yield
        return
    start, ended = time.monotonic(), threading.Event()

    def show() -> None:
        erase = ""
        while not ended.wait(_SECONDS_OF_SILENCE):
            erase = "\r\x1b[K"
            line = f"{erase}strew: {doing}, {time.monotonic() - start:.0f} s"
            print(line, end="", file=terminal, flush=True)
        print(erase, end="", file=terminal, flush=True)

    shower = threading.Thread(target=show, name="strew progress", daemon=True)
    shower.start()
    try:
        yield
    finally:
        ended.set()
        shower.join()
