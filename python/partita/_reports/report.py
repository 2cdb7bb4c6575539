"""Pictures of a plan."""

from __future__ import annotations

import html
import os

from partita import _native
from partita._factories import Made


class Report(metaclass=Made):
    """A plan beside its latest call, as `Plan.report` gives it. A notebook shows it as a page."""

    _made_by = "plan.report()"

    def __init__(self, native: _native.Report) -> None:
        self._native = native

    def html(self) -> str:
        """One page that needs no network."""
        return self._native.html()

    def perfetto(self) -> str:
        """A trace in JSON, for Perfetto."""
        return self._native.perfetto()

    def dot(self) -> str:
        """The graph of tasks, for Graphviz."""
        return self._native.dot()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the form that the name ends in: `.html`, `.json` or `.dot`."""
        self._native.save(os.fspath(path))

    def _repr_html_(self) -> str:
        # The frame keeps the page from the notebook, and from other reports in it.
        style = "width: 100%; height: 720px; border: 0; resize: vertical"
        return (
            f'<iframe title="Partita report" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{html.escape(self.html())}"></iframe>'
        )

    def __repr__(self) -> str:
        return "<Report: save it as .html, .json or .dot>"
