"""Start a command on several MPI ranks of this machine, over shared memory."""

import os
import shutil
import subprocess

import pytest

needs_mpi = pytest.mark.skipif(shutil.which("mpirun") is None, reason="needs Open MPI's mpirun")
MCA_PARAMETERS = {"pml": "ob1", "btl": "self,sm", "mpi_yield_when_idle": "1"}


def mpirun(rank_count, *command, cwd=None):
    """Return the completed process of `command` on `rank_count` ranks."""
    options = ["--oversubscribe", "--bind-to", "none"]
    for name, value in MCA_PARAMETERS.items():
        options += ["--mca", name, value]
    if os.geteuid() == 0:
        options.append("--allow-run-as-root")
    return subprocess.run(
        ["mpirun", "-n", str(rank_count), *options, *map(str, command)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
