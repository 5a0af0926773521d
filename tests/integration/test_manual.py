"""The Python blocks and the commands of the README and the manual run unchanged, in order."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ mldmft (.*)", re.MULTILINE)
#: The pages whose commands run too, before their Python blocks, as from the root of a checkout.
COMMAND_PAGES = ("command_line.md", "materials.md")
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("doc/*.md")))
    if PYTHON_BLOCK.search(page.read_text()) or page.name in COMMAND_PAGES
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = page.read_text()
    if page.name in COMMAND_PAGES:
        Path("doc").symlink_to(ROOT / "doc")
        commands = COMMAND.findall(text)
        assert commands
        for command in commands:  # each in a new process, so that a missing import is detected
            arguments = [sys.executable, "-m", "triqs_mldmft.cli", *shlex.split(command)]
            subprocess.run(arguments, check=True)
    namespace = {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # The padding gives a traceback the line numbers of the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)


def test_index_lists_every_page():
    listed = (ROOT / "doc/index.md").read_text().split()
    assert {page.stem for page in ROOT.glob("doc/*.md")} - {"index"} <= set(listed)
