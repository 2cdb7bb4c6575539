"""Why a loop stays in Python."""

import ast


class Refusal(Exception):
    """`what` completes the sentence "it stays in Python because of ..."."""

    def __init__(self, what: str, node: ast.AST | None = None) -> None:
        super().__init__(what)
        self.what, self.line = what, getattr(node, "lineno", 0)
        #: It is filled in by the innermost function that the error leaves.
        self.file = ""


class TooLong(Refusal):
    """No helper is to blame."""


def quoted(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return f"`{text if len(text) <= 40 else text[:37] + '...'}`"
