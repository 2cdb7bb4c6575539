"""A notebook has the same outputs with `%load_ext partita` as without it."""

import re
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient
from script_support import LOOP

CELLS = [
    LOOP + "u.sum()",
    "u[0] = u[1] + 2\nu[:2]",
    "u += 1\nu * 2;",
    "_.sum(), Out[3].shape, [name for name in globals() if not name.isidentifier()]",
    '"""Its text."""\nfrom __future__ import annotations',
    "size: Unknown = (u + 1).max()\n__annotations__, size",
    """
    def smooth(a, rounds):
        for _ in range(rounds):
            a = np.minimum(np.abs(np.roll(a, 1, 0) + np.roll(a, -1, 1) - 2 * a), 6)
        return a
    """,
    "v = smooth(u, 60)\nprint(v.sum())\ndisplay(v[3])",
    "u[2] = 8\n%who_ls ndarray",
    "u[2] = 7\n!echo {u[2].sum()}",
    "%%capture kept\nu[5] = u[5] * 3\nprint(u[5].sum())",
    "%%time\nfor step in range(30):\n    u = np.abs(np.minimum(u + 2, 9) - 2 * v)\nu.sum()",
    "w = %time u + 1\nkept.stdout, type(w), w.sum()",
    """
    import asyncio
    async def look():
        return u[6].sum()
    async def rows():
        yield u[6].sum()
    for k in range(2):
        task = asyncio.ensure_future(look())
        u[6] += 1
        print(await task)
    u[6] += 1
    [it async for it in rows()]
    """,
    "u[7] = 11\nu + np.ones(3)\nu[7] = 12",
    "u[7].sum()",
    "u[8] = 1\nsmooth((u + 1)[np.arange(5000)], 1)",
    "u[9] = 2\nreturn",
    "x = = 1",
    "np.log(u * 0).max(), u[7:10].sum()",
    "%config InteractiveShell.ast_node_interactivity = 'all'",
    "u[0] += 1\nu[0, :3]\nfor k in range(2):\n    global z\n    u += 1\n    u[:100].max(axis=1)",
]
COUNTING = """
from partita._recording.explanation import Explanation
runs = []
Explanation.note_run = lambda *_: runs.append(1)
"""
PLANS = "print(len(runs))"


def executed(cells, folder):
    sources = (textwrap.dedent(cell).strip() for cell in cells)
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    place = {"metadata": {"path": str(folder)}}
    NotebookClient(book, timeout=60, allow_errors=True, resources=place).execute()
    return [shown(cell.outputs) for cell in book.cells]


def shown(outputs):
    """The text of each kind, without colours, times and the kernel's process."""
    texts = {}
    for it in outputs:
        kind = it.get("name", it.output_type)
        text = it.get("text") or it.get("data", {}).get("text/plain") or "\n".join(it.traceback)
        texts[kind] = texts.get(kind, "") + text
    varying = r"\x1b\[[\d;]*m|CPU times: .*|Wall time: .*|ipykernel_\d+"
    return {kind: re.sub(varying, "", text) for kind, text in texts.items()}


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))


def test_outputs_are_the_same_and_cells_are_planned_while_it_is_loaded(tmp_path):
    expected = executed(["pass", *CELLS], tmp_path)
    assert sum("error" in cell for cell in expected) == 4
    steps = [LOOP, "v = smooth(u, 60)", f"%%time\n{LOOP}", "%unload_ext partita", LOOP]
    steps += ["%load_ext partita", "%reload_ext partita", LOOP]
    counting = [COUNTING, PLANS]
    counting += [cell for step in steps for cell in (step, PLANS)]
    found = executed(["%load_ext partita", *CELLS, *counting], tmp_path)
    for source, ours, theirs in zip(["", *CELLS], found, expected, strict=False):
        assert ours == theirs, source
    counts = [int(cell["stdout"]) for cell in found[len(expected) + 1 :: 2]]
    gains = [counts[at + 1] > counts[at] for at in range(len(steps))]
    assert gains == [True, True, True, False, False, False, False, True]
