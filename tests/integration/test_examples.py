"""The example scripts run, at a reduced size, and write their figures."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "doc/examples").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_example_runs(script, tmp_path):
    pytest.importorskip("triqs_cthyb")
    command = [sys.executable, script, "--quick", "--output", tmp_path]
    process = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert (tmp_path / f"{script.stem}.png").stat().st_size > 10_000
    if script.stem == "demo":
        assert process.stdout.count(" learned ") == 7
        assert process.stdout.count(" ed ") == 2
        assert 0.45 < float(re.search(r"^Z = (\S+),", process.stdout, re.MULTILINE)[1]) < 0.7
