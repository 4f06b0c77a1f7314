"""The .pt2 archives that `torch.export.save` writes."""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from . import _torch_exported
from ._native import Error
from ._source import Source

_PROGRAM = re.compile(r"(.*/)?(models/[^/]+|serialized_exported_program)\.json")


def _tree_types(tree: Any) -> Iterator[str]:
    if tree["type"]:
        yield tree["type"]
    for child in tree["children_spec"]:
        yield from _tree_types(child)


def _find_containers(path: Path) -> Iterator[str]:
    """The names of the classes that hold the programs' inputs and results."""
    with zipfile.ZipFile(path) as archive:
        programs = [
            json.loads(archive.read(n)) for n in filter(_PROGRAM.fullmatch, archive.namelist())
        ]
    if not programs:
        raise ValueError("it holds no program")
    for program in programs:
        for entry in program["graph_module"]["module_call_graph"]:
            for field in ("in_spec", "out_spec") if entry.get("signature") else ():
                yield from _tree_types(json.loads(entry["signature"][field])[1])


def _register_stand_in(name: str) -> None:
    """For a class such as a Hugging Face output. A converted program is flat, so any will do."""

    class Container:
        def __init__(self, children: Any, context: Any) -> None:
            self.children, self.context = list(children), context

    _pytree.register_pytree_node(
        Container,
        lambda each: (each.children, each.context),
        Container,
        serialized_type_name=name,
        flatten_with_keys_fn=lambda each: (
            [(_pytree.SequenceKey(index), child) for index, child in enumerate(each.children)],
            each.context,
        ),
    )


def read(path: Path) -> Source:
    try:
        for name in set(_find_containers(path)) - _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.keys():
            _register_stand_in(name)
        with path.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:  # What is raised depends on which part of the archive is wrong.
        raise Error(f"{path} is not a .pt2 that this PyTorch can read: {error}") from None
    source = _torch_exported.export(exported, {})
    source.refuse_kernels("the tools")
    return source
