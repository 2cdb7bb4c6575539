"""The manual's list of functions is the tracer's table. Run this file to rewrite the list."""

import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.special
from partita._array import table, ufuncs

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "functions.md"
MARK = "<!-- What follows is written by `python tests/numpy_functions/test_numpy_page.py`. -->\n"


def supported_ufuncs(module):
    found = {name: value for name, value in vars(module).items() if isinstance(value, np.ufunc)}
    return [name for name, ufunc in found.items() if ufuncs.is_supported(ufunc)]


def listing():
    groups = defaultdict(list, {"NumPy's ufuncs": supported_ufuncs(np)})
    for qualified in sorted(table.FUNCTIONS, key=lambda name: name.rpartition(".")):
        module, _, name = qualified.rpartition(".")
        groups[f"`{module}`"].append(name)
    groups["`scipy.special`"] += set(supported_ufuncs(scipy.special))
    groups["Methods of arrays"] = list(table.METHODS)
    sections = [
        f"\n### {title}\n\n{textwrap.fill(', '.join(f'`{n}`' for n in sorted(names)), 100)}\n"
        for title, names in groups.items()
    ]
    return "".join(sections)


def test_the_list_is_current():
    assert PAGE.read_text().partition(MARK)[2] == listing(), f"run `python {__file__}`"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + listing())
