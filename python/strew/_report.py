"""A program's plan."""

import html
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Report:
    """What `strew-compile --report` writes. `report["collectives"]` reads a field of the JSON."""

    fields: dict[str, Any]
    table: str
    page: str
    # The timeline, for Perfetto.
    trace: str

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]

    def __repr__(self) -> str:
        return self.table

    def _repr_html_(self) -> str:
        # In a frame, the page's styles leave the notebook's alone.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self.page)}" '
            'style="width: 100%; height: 40em; border: 0"></iframe>'
        )
