"""What a type checker makes of users' code."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import ROOT


@pytest.mark.slow
def test_arguments_and_results_are_checked(tmp_path):
    options = "--strict", "--ignore-missing-imports", "--follow-imports", "silent", "--cache-dir", tmp_path
    program = Path(__file__).with_name("typed_usage.py")
    done = subprocess.run([sys.executable, "-m", "mypy", *options, program], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
