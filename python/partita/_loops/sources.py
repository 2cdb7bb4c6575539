"""What a `for` runs over, as far as its text shows."""

import ast
from collections.abc import Iterator


def wrapper_of(node: ast.expr) -> str | None:
    """For a call that looks like a builtin's, and that a loop can do without, its name."""
    if type(node) is not ast.Call or type(node.func) is not ast.Name:
        return None
    name, count, keywords = node.func.id, len(node.args), [it.arg for it in node.keywords]
    forms = {
        "enumerate": (count, keywords) in ((1, []), (2, []), (1, ["start"])),
        "zip": count > 0 and not keywords,
        "reversed": count == 1 and not keywords,
    }
    return name if forms.get(name) and ast.Starred not in map(type, node.args) else None


def leaves_of(node: ast.expr) -> Iterator[ast.expr]:
    """The expressions of a `for` that are evaluated, in order: its sequences, and where to count
    from."""
    name = wrapper_of(node)
    if name is None or not isinstance(node, ast.Call):
        yield node
    elif name == "reversed":
        yield node.args[0]
    else:
        sequences = node.args if name == "zip" else node.args[:1]
        for sequence in sequences:
            yield from leaves_of(sequence)
        yield from (*node.args[len(sequences) :], *(it.value for it in node.keywords))
