"""What a front end hands to the compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._program import Convention


@dataclass(frozen=True)
class Source:
    text: bytes
    name: str = "<source>"
    # Empty if the text names them.
    argument_names: Sequence[str] = ()
    weights: Mapping[str, Any] = field(default_factory=dict)
    convention: Convention = field(default_factory=Convention)
    # The name of an argument, by any other that it goes by.
    aliases: Mapping[str, str] = field(default_factory=dict)
