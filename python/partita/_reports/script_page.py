"""The page that `partita run --report` writes. It needs no network, and all text is escaped."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from partita._factories import make
from partita._recording.explanation import duration
from partita._recording.sites import named
from partita._reports.report import Report

if TYPE_CHECKING:
    from partita._scripts.profile import Profile

_LINES = 50
_PLANS = 5
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1200px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; width: 100% }
th, td { padding: .25em .6em; border-bottom: 1px solid #8884 }
th, td { white-space: nowrap; text-align: left }
.time { text-align: right; font-variant-numeric: tabular-nums }
.source { white-space: pre-wrap; overflow-wrap: anywhere; font: 13px ui-monospace, monospace }
.bar { display: flex; width: 200px; height: .9em }
i { display: inline-block; width: .8em; height: .8em; margin-right: .4em }
pre, .table { overflow-x: auto }
.w0 { background: #0072b2 } .w1 { background: #e69f00 }
.w2 { background: #009e73 } .w3 { background: #cc79a7 }
"""


def _times(seconds: list[float]) -> str:
    return "".join(f'<td class="time">{duration(it) if it else ""}</td>' for it in seconds)


def _bar(seconds: list[float], longest: float) -> str:
    parts = (
        f'<span class="w{where}" style="width: {100 * it / longest:.1f}%"></span>'
        for where, it in enumerate(seconds)
        if it
    )
    return f'<td><div class="bar">{"".join(parts)}</div></td>'


def _table(profile: Profile) -> str:
    titles = "".join(
        f'<th class="time"><i class="w{where}"></i>{title}</th>'
        for where, title in enumerate(profile.titles)
    )
    rows = "\n".join(
        f"<tr><td>{escape(row.place)}</td>{_bar(row.seconds, sum(profile.rows[0].seconds))}"
        f'{_times(row.seconds)}<td class="source">{escape(row.source)}</td></tr>'
        for row in profile.rows[:_LINES]
    )
    return (
        f'<div class="table"><table><tr><th>Line</th><th></th>{titles}<th>Source</th></tr>\n'
        f"{rows}\n<tr><th>All lines</th><td></td>{_times(profile.totals)}<td></td></tr>"
        "</table></div>"
    )


def _plans(profile: Profile) -> str:
    runs = sorted(profile.explanation.runs.items(), key=lambda item: -item[1][1])[:_PLANS]
    # The other ranks only serve flushes, and so take no part in a report.
    plans = (
        f"<details{' open' * (rank == 0)}><summary>The flush at {escape(named(site))}: "
        f"{duration(seconds)} in all</summary>"
        f"{make(Report, engine.report(all_ranks=False))._repr_html_()}</details>"
        for rank, (engine, (site, seconds)) in enumerate(runs)
    )
    return "\n".join(["<h2>The plans that ran longest</h2>", *plans]) if runs else ""


def script_page(profile: Profile) -> str:
    name = escape(profile.explanation.name)
    details = escape("\n".join(profile.explanation.details()).strip())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: where the time went</title>
<style>{_STYLE}</style>
<h1>{name}</h1>
<p>{escape(profile.headline)}</p>
<p><b>What would help most:</b> {escape(profile.advice)}</p>
{_table(profile)}
<pre>{details}</pre>
{_plans(profile)}
</html>
"""
