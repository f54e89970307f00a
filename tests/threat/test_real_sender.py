"""Proofs on the public data sets, against edits that were written without the sender model."""

import ast
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))

from benchmarks import sender_edits
from benchmarks.sender_edits import EDITS, TABLES, attack_proofs


def test_the_edits_use_only_the_public_interface():
    nodes = list(ast.walk(ast.parse(Path(sender_edits.__file__).read_text())))
    modules = [one.name for node in nodes if isinstance(node, ast.Import) for one in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [name for name in modules if name.startswith("hedgerow")] == ["hedgerow"]


@pytest.mark.parametrize("title", TABLES)
def test_no_edit_removes_a_proved_alert(real_data, title):
    kind = TABLES[title]
    found = attack_proofs(kind, real_data(kind.FILE), most_rows=20_000, quick=True)
    assert found.effects["all combined"].proved_changed > found.attacks / 4
    lost = {name: found.effects[name].proved_lost for name in EDITS}
    assert lost == dict.fromkeys(EDITS, 0)
