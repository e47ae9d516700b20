"""A sleeper either stops, or runs the old code up to its await and the new code after it."""

import os
import random

import pytest

from support.edits import AFTER, BEFORE, Editor, marks, source
from support.redeploying import LEDGER


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", 60))))
def test_no_edit_makes_a_sleeper_skip_or_repeat_anything(deployment, seed):
    editor = Editor(random.Random(seed))
    deployment.start(source(editor.old))
    deployment.deploy(source(editor.new))
    reason = deployment.wake()
    done = [line.partition(" ")[0] for line in LEDGER]
    if reason:
        assert reason.startswith("code_changed: ") and done == marks(editor.old, BEFORE)
        assert editor.has_crossed or editor.looks_like_a_move, reason
    else:
        assert not editor.has_crossed
        assert done == marks(editor.old, BEFORE) + marks(editor.new, AFTER)
