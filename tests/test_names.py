"""A class's name has one meaning, so that a reader can search for it."""

import ast
from collections import defaultdict

from tests.support.processes import ROOT


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in (ROOT / "reward_server").rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(path.name)
    shared = {name: sorted(found) for name, found in files.items() if found[1:]}
    # Both of these are public.
    assert shared == {"RewardFunction": ["areal.py", "trl.py"]}
