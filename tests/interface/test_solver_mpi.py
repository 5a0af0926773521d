"""The same script on 1, 2 and 4 ranks."""

import json
import sys
from pathlib import Path

import pytest

from mpi_launch import mpirun, needs_mpi

pytestmark = [needs_mpi, pytest.mark.slow]
pytest.importorskip("triqs_cthyb")

SCRIPT = """
import hashlib, json, logging, math, sys
sys.path.insert(0, sys.argv[1])
import numpy as np
from solver_cases import QUICK_QMC, make_bethe_solver, make_hubbard_interaction
from threadpoolctl import threadpool_info
from triqs.utility import mpi
from triqs_mldmft import ED
from triqs_mldmft.convert.mpi import run_on_master
from triqs_mldmft.util.ranks import map_on_ranks

report = {"logs": 0}
class CountingHandler(logging.Handler):
    def emit(self, record):
        report["logs"] += 1
logging.getLogger("triqs_mldmft").addHandler(CountingHandler())
logging.getLogger("triqs_mldmft").setLevel("INFO")

def record_solve(name, solver, **keywords):
    try:
        solver.solve(**{"h_int": make_hubbard_interaction()} | keywords)
    except Exception as error:
        report[name] = [type(error).__name__, str(error)]
    else:
        data = solver.Sigma_iw["up"].data.tobytes() + solver.G_tau["up"].data.tobytes()
        report[name] = [solver.method_used, solver.error_estimate, hashlib.sha1(data).hexdigest()]

def raise_thread_count(problem, guess=None):
    threads = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
    raise RuntimeError(f"BLAS threads: {threads}")

record_solve("auto", make_bethe_solver(), n_cycles=4000 // mpi.size, random_seed=mpi.rank)
record_solve("precise", make_bethe_solver(beta=20), n_cycles=4 * 10**9 // mpi.size)
record_solve("ed", make_bethe_solver(method=ED(n_bath=3)))
record_solve("failing", make_bethe_solver(method=raise_thread_count))
record_solve("qmc", make_bethe_solver(), **QUICK_QMC, measure_pert_order=True)
solver = make_bethe_solver(method="cthyb")
record_solve("qmc error", solver, **QUICK_QMC, partition_method="misspelt")
solver = make_bethe_solver()
if mpi.rank == mpi.size - 1:
    solver.G0_iw["up"].data[0] = np.nan
record_solve("nan", solver)
record_solve("unequal", make_bethe_solver(mu=mpi.rank))
report["map"] = run_on_master(lambda: map_on_ranks(math.isqrt, [k * k for k in range(7)]))
try:
    run_on_master(lambda: map_on_ranks(math.isqrt, [1, -1, 4, 9]))
except ValueError as error:
    report["map error"] = str(error)
with open(f"rank{mpi.rank}.json", "w") as file:
    json.dump(report, file)
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    by_size = {}
    for size in (1, 2, 4):
        output_directory = tmp_path_factory.mktemp(f"ranks{size}")
        result = mpirun(
            size, sys.executable, "-c", SCRIPT, Path(__file__).parents[1], cwd=output_directory
        )
        assert result.returncode == 0, result.stderr
        by_size[size] = [
            json.loads((output_directory / f"rank{rank}.json").read_text()) for rank in range(size)
        ]
    return by_size


@pytest.mark.parametrize("case", ["auto", "precise", "ed"])
def test_results_are_identical_on_every_rank_and_for_every_rank_count(reports, case):
    results = [report[case] for ranks in reports.values() for report in ranks]
    assert results[0][0] in ("learned", "ed")
    assert all(result == results[0] for result in results)


def test_all_ranks_join_cthyb_and_pool_their_statistics(reports):
    for ranks in reports.values():
        assert ranks[0]["qmc"][0] == "cthyb"
        assert all(report["qmc"] == ranks[0]["qmc"] for report in ranks)
    assert reports[1][0]["qmc"][1] / reports[4][0]["qmc"][1] == pytest.approx(2, rel=0.3)


def test_errors_are_raised_on_every_rank(reports):
    for size, ranks in reports.items():
        for report in ranks:
            assert report["failing"] == ["RuntimeError", "BLAS threads: 1"]
            assert "contains NaN" in report["nan"][1]
            assert "misspelt" in report["qmc error"][1]
            assert size == 1 or "another bath" in report["unequal"][1]


def test_map_on_ranks_keeps_the_order_and_raises_on_every_rank(reports):
    for ranks in reports.values():
        for report in ranks:
            assert report["map"] == list(range(7))
            assert "nonnegative" in report["map error"]


def test_only_the_master_logs(reports):
    for master, *others in reports.values():
        assert master["logs"] > 0
        assert not any(report["logs"] for report in others)
