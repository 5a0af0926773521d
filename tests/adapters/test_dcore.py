"""The released DCore with our solver. It requires NumPy 1: CI runs it in the oldest environment."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import h5py
import numpy as np
import pytest

from solver_cases import make_bethe_solver, make_hubbard_interaction
from triqs_mldmft.adapters.dcore import is_dcore_script
from triqs_mldmft.convert import gf

INPUT = """
[model]
seedname = bethe
lattice = bethe
norb = 1
nelec = 1.0
t = 0.5
kanamori = [(2.0, 0.0, 0.0)]
nk = 300
[system]
beta = 10
n_iw = 200
no_tail_fit = True
fix_mu = True
mu = 0.7
[impurity_solver]
name = TRIQS/cthyb
n_cycles{int} = 1000000
n_warmup_cycles{int} = 1000
length_cycle{int} = 50
[control]
max_step = 2
sigma_mix = 1.0
"""


def run_mldmft(*arguments, **options):
    command = [sys.executable, "-m", "triqs_mldmft.cli", "run", "--json", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@pytest.mark.slow
@pytest.mark.skipif(find_spec("dcore") is None, reason="needs DCore")
def test_dcore_on_two_ranks_follows_the_bethe_loop(tmp_path):
    (tmp_path / "bethe.ini").write_text(INPUT)
    subprocess.run(["dcore_pre", "bethe.ini"], cwd=tmp_path, check=True, capture_output=True)
    run = run_mldmft("--method", "ed", "dcore", "bethe.ini", "--np", "2", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    methods = json.loads(run.stdout)["methods"]
    assert {method: entry["solves"] for method, entry in methods.items()} == {"ed": 2}
    with h5py.File(tmp_path / "bethe.out.h5") as file:
        first, second = (
            file[f"dmft_out/Sigma_iw/ite{step}/sh0/up/data"][200:, 0, 0] @ [1, 1j]
            for step in (1, 2)
        )
    solver = make_bethe_solver(n_iw=200)
    shifted = 1j * np.pi / 10 * np.arange(1, 400, 2) + 0.7 - first
    green = 2 * (shifted - np.sqrt(shifted - 1) * np.sqrt(shifted + 1))
    weiss = (1 / (1 / green + first))[:, None, None]
    gf.fill_both_signs(solver.G0_iw, {"up": weiss, "down": weiss})
    solver.solve(h_int=make_hubbard_interaction())
    assert second == pytest.approx(solver.Sigma_iw["up"].data[200:, 0, 0], abs=5e-3)
    assert abs(second - first).max() > 0.05


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from dcore.dcore import run", True),
        ("def main():\n    import os, dcore", True),
        ("import dcorelib  # not dcore\nfrom . import dcore_tools", False),
    ],
)
def test_scripts_are_recognised_by_their_imports(tmp_path, source, expected):
    (tmp_path / "script").write_text(source)
    assert is_dcore_script(tmp_path / "script") == expected


def test_dcore_under_mpirun_is_refused_with_its_own_option(tmp_path):
    (tmp_path / "script.py").write_text("import dcore")
    run = run_mldmft(tmp_path / "script.py", env=os.environ | {"PMI_SIZE": "4"})
    assert run.returncode == 1
    assert "--np 4" in run.stderr
