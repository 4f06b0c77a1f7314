"""The command line of `strew-plan`."""

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .. import plan
from .._compiler import locate_hardware
from .._files import check_output, write_all
from .._native import Error
from .._progress import progress
from .layout import AXES, Job, Layout


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _mesh(text: str) -> Layout:
    sizes: dict[str, int] = {}
    for item in text.split(","):
        axis, _, size = (each.strip() for each in item.partition("="))
        if axis not in AXES or axis in sizes:
            names = ", ".join(AXES)
            raise argparse.ArgumentTypeError(f"expected each of {names} at most once, not {axis!r}")
        sizes[axis] = _count(size)
    return Layout(**sizes)


def _report(text: str) -> str:
    if text != "-" and not text.lower().endswith((".json", ".html")):
        raise argparse.ArgumentTypeError("expected a .json, .html or .trace.json file, or -")
    if not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {Path(text).parent}")
    return text


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """With the status that all of strew's tools give."""
        self.exit(1, f"error: {message}\n")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser("strew-plan", description=plan.__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name, or a folder with a config.json")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--gpus", type=_count, metavar="N", help="search the meshes of this size")
    where.add_argument("--mesh", type=_mesh, help="a fixed one, such as dp=1,fsdp=8,cp=1,tp=1")
    add("--hardware", default="h100", help="a100, h100 (the default), h200, b200 or a JSON profile")
    add("--batch", type=_count, required=True, metavar="N", help="the sequences of a step")
    add("--sequence", type=_count, required=True, metavar="N", help="the tokens of each")
    add("--microbatch", type=_count, metavar="N", help="the sequences of one replica's pass")
    add("--interleave", type=_count, metavar="N", help="the stages of a pipeline's rank")
    add("--recompute", choices=["auto", "none", "selective", "full"], default="auto")
    add("--serve", action="store_true", help="prefill and decode, in place of training")
    add("--report", type=_report, action="append", default=[], metavar="FILE")
    return parser.parse_args(arguments)


def _run(options: argparse.Namespace) -> bool:
    """Tells whether there is a layout to report."""
    files = [Path(each) for each in options.report if each != "-"]
    for path in files:
        sources = [Path(options.model, "config.json"), Path(options.hardware)]
        check_output(path, path.suffix.lower(), sources)
    with progress("tracing"):
        # These take seconds to load, which a wrong flag need not wait for.
        import transformers

        from . import estimate, output, search

        transformers.logging.set_verbosity_error()
        config = transformers.AutoConfig.from_pretrained(options.model).get_text_config()
        job = Job(options.batch, options.sequence, options.serve, locate_hardware(options.hardware))
        estimator = estimate.Estimator(config, job)
    walk = search.Search(
        estimator, options.mesh, options.microbatch, options.interleave, options.recompute
    )
    found = walk.run(options.gpus)
    print(output.to_text(estimator, found, is_fixed=bool(options.mesh)), end="")
    report = found[0].report
    texts = {".trace.json": report.trace, ".html": report.page}
    fields = json.dumps(output.to_json(estimator, found), indent=2) + "\n"
    write_all(
        {
            path: [
                next(
                    (x for end, x in texts.items() if path.name.lower().endswith(end)), fields
                ).encode()
            ]
            for path in files
        }
    )
    if "-" in options.report:
        print(report.table, end="")
    return bool(options.mesh) or estimator.fits(found[0])


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torch")
            return 0 if _run(options) else 1
    except (Error, ModuleNotFoundError, OSError, ValueError) as error:
        text = str(error)
        print(text if "error: " in text.partition("\n")[0] else f"error: {text}", file=sys.stderr)
        return 1
