"""From patterns of names and placements to the compiler's flags."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# `"shard(0), replicate"`; one string or DTensor placement for each axis; or those by axis name.
type Placements = str | Sequence[Any] | Mapping[str, Any]

_COMBINERS = {"sum": "sum", "max": "max", "min": "min", "product": "prod"}


def suggest(name: str, names: Iterable[str]) -> str:
    """The end of a message about a name that is not among `names`."""
    near = difflib.get_close_matches(name, list(names), n=5, cutoff=0)
    return f"; the nearest are {', '.join(near)}" if near else ""


def _spell_one(placement: Any) -> str:
    if isinstance(placement, str):
        return placement
    kinds = {kind.__name__ for kind in type(placement).__mro__}
    if "_StridedShard" in kinds:
        return f"shard({placement.dim}, groups = {placement.split_factor})"
    if "Shard" in kinds:
        return f"shard({placement.dim})"
    if "Replicate" in kinds:
        return "replicate"
    # Its subclasses hold state of their own.
    if type(placement).__name__ == "Partial" and placement.reduce_op in _COMBINERS:
        return f"partial({_COMBINERS[placement.reduce_op]})"
    raise ValueError(f"strew has no placement like {placement!r}")


def spell(placements: Placements, axes: Sequence[str]) -> str:
    if isinstance(placements, str):
        return placements
    if isinstance(placements, Mapping):
        for axis in placements.keys() - set(axes):
            raise ValueError(f"the mesh has no axis {axis!r}{suggest(axis, axes)}")
        placements = [placements.get(axis, "replicate") for axis in axes]
    if not isinstance(placements, Sequence):
        placements = [placements]
    return ", ".join(map(_spell_one, placements))


def match(
    patterns: Mapping[str, Placements], names: Sequence[str], aliases: Mapping[str, str]
) -> dict[int, Placements]:
    """Gives each argument the placements of the first pattern that fits. `*` fits any text."""
    matched: dict[int, Placements] = {}
    for pattern, placements in patterns.items():
        fits = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
        found = [index for index, name in enumerate(names) if fits(name)]
        found = found or [names.index(name) for alias, name in aliases.items() if fits(alias)]
        if not found:
            near = suggest(pattern, [*names, *aliases])
            raise ValueError(f"{pattern!r} matches no argument{near}")
        # Tied weights may be placed under each of their names, if alike.
        repeats = all(names[i] in aliases.values() and matched.get(i) == placements for i in found)
        if matched.keys() >= set(found) and not repeats:
            raise ValueError(f"earlier patterns take every argument that {pattern!r} matches")
        matched = dict.fromkeys(found, placements) | matched
    return matched
