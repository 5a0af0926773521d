"""solid_dmft's calls to CTHYB, answered by our solver and compared with atom_diag."""

import sys
from pathlib import Path

import numpy as np
import pytest
from h5 import HDFArchive
from triqs.atom_diag import trace_rho_op
from triqs.operators import n

from mpi_launch import mpirun, needs_mpi
from solver_cases import AtomDiagReference
from triqs_mldmft.io.layouts import read_archive

SCRIPT = Path(__file__).with_name("solid_dmft_calls.py")


@needs_mpi
@pytest.mark.slow
@pytest.mark.parametrize(("rank_count", "delta_interface"), [(2, 0), (1, 1)])
def test_one_iteration_gives_the_exact_solution(tmp_path, rank_count, delta_interface):
    path = tmp_path / "run.h5"
    command = [sys.executable, "-m", "triqs_mldmft.cli", "run", SCRIPT, path, delta_interface]
    run = mpirun(rank_count, *command)
    assert run.returncode == 0, run.stderr
    with HDFArchive(str(path), "r") as archive:
        h_int = archive["DMFT_input/h_int/0"]
        results = archive["DMFT_results"]["last_iter"]
        functions = results["Gimp_freq_0"], archive["G_from_legendre"]
        occupations = archive["occupations"]
        assert archive["solver"]["S_0"].method_used == "ed"
    levels = {(block, index): -1.5 for block in ("up_0", "down_0") for index in (0, 1)}
    exact = AtomDiagReference(10.0, h_int, levels, sites=[(0.3, 0.5)])
    expected = exact.compute_green("iw", 400)["up_0"][380:420]
    for green in functions:
        assert green["up_0"].data[380:420] == pytest.approx(expected, abs=1e-3)
    assert occupations["up_0"][1, 1] == pytest.approx(exact.compute_average(n("up_0", 1)), abs=1e-3)
    energy = trace_rho_op(results["full_dens_mat_0"], h_int, results["h_loc_diag_0"])
    assert energy == pytest.approx(exact.compute_average(h_int), abs=1e-3)
    (source,) = read_archive(path, "DMFT_results")
    assert np.array_equal(source.moments["up_0"], results["Sigma_moments_0"]["up_0"])
