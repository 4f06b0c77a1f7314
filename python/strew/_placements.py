"""From patterns of names and placements to the compiler's flags."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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
) -> dict[int, str]:
    """Gives each argument the first pattern that fits. `*` fits any text."""
    matched: dict[int, str] = {}
    for pattern, placements in patterns.items():
        fits = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
        found = [index for index, name in enumerate(names) if fits(name)]
        found = found or [names.index(name) for alias, name in aliases.items() if fits(alias)]
        if not found:
            near = suggest(pattern, [*names, *aliases])
            raise ValueError(f"{pattern!r} matches no argument{near}")
        # Tied weights may be placed under each of their names, if alike.
        if matched.keys() >= set(found) and not all(
            names[i] in aliases.values() and patterns[matched[i]] == placements for i in found
        ):
            raise ValueError(f"earlier patterns take every argument that {pattern!r} matches")
        matched = dict.fromkeys(found, pattern) | matched
    return matched


@dataclass(frozen=True)
class Flags:
    """The values of `--arg` and of `--result`, each with what the caller wrote for it."""

    arguments: Mapping[str, str] = field(default_factory=dict)
    results: Mapping[str, str] = field(default_factory=dict)

    def reword(self, errors: str) -> str:
        """Puts the keywords of `strew.compile` where the compiler names its flags."""
        for flag, given in ("arg", self.arguments), ("result", self.results):
            for value, words in given.items():
                errors = errors.replace(f"error: --{flag}={value}: ", f"error: {words}: ")
        errors = re.sub(r"(?<=error: )--mesh=.*?(?=: )", "mesh", errors)
        errors = errors.replace(" --mesh=dp=2,tp=4", " mesh={'dp': 2, 'tp': 4}")
        return re.sub(
            r" --(entry|memory-limit|recompute|target)\b",
            lambda m: " " + m[1].replace("-", "_"),
            errors,
        )


def to_flags(
    placements: Mapping[str, Placements],
    results: Mapping[int, Placements],
    signature: Mapping[str, Sequence[str]],
    aliases: Mapping[str, str],
) -> Flags:
    names, axes = signature["arguments"], signature["axes"]

    def flag(index: int, given: Placements, key: str) -> tuple[str, str]:
        try:
            return f"{index}={spell(given, axes)}", f"{key} = {given!r}"
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None

    arguments = {}
    for index, pattern in match(placements, names, aliases).items():
        value, words = flag(index, placements[pattern], f"placements[{pattern!r}]")
        arguments[value] = words if pattern == names[index] else f"{words}, for {names[index]}"
    return Flags(arguments, dict(flag(i, given, f"results[{i}]") for i, given in results.items()))
