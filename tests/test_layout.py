"""Rules of the layout that the import linter cannot see."""

import ast
from pathlib import Path

import pytest

import natsbus

PACKAGE = Path(natsbus.__file__).parent


@pytest.mark.parametrize("face", ["cli", "clients/hooks", "mcp", "web"])
def test_no_face_reaches_the_store_through_a_host(face):
    sources = sorted((PACKAGE / face).rglob("*.py"))
    assert sources
    uses = [
        f"{source.relative_to(PACKAGE)}:{node.lineno}"
        for source in sources
        for node in ast.walk(ast.parse(source.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "store"
    ]
    assert uses == [], "Add a small function below the faces, and call that."
