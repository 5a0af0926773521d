"""Each command, as a user types it."""

import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from h5 import HDFArchive
from scipy.integrate import trapezoid
from triqs.gf import BlockGf, Gf, MeshImFreq, inverse, iOmega_n

from mpi_launch import mpirun, needs_mpi
from triqs_mldmft import plot
from triqs_mldmft.cli import main
from triqs_mldmft.cli.report import format_message

MLDMFT = [sys.executable, "-m", "triqs_mldmft.cli"]
TABLE_DIRECTORY = Path(__file__).parents[1] / "data/tables"
BETHE = "--lattice bethe --beta 10 -U 2 --mu 1"
SCRIPT = """
import sys
from triqs.gf import *
from triqs.operators import n
from triqs_cthyb import *
S = Solver(beta=10, gf_struct=[("up", 1), ("down", 1)])
S.G0_iw << inverse(iOmega_n + 1 - 0.25 * SemiCircular(1))
for U in 1, 2:
    S.solve(h_int=U * n("up", 0) * n("down", 0), n_cycles=1000)
print("arguments", sys.argv[1:])
"""


@pytest.fixture
def mldmft(tmp_path, monkeypatch, capfd):
    """A function that returns a command's report, or checks that its one error line has `fails`."""
    monkeypatch.chdir(tmp_path)

    def run_command(command, fails=None):
        status = main([*shlex.split(command), "--json"])
        out, err = capfd.readouterr()
        if fails:
            assert (status, out, err.count("\n")) == (1, "", 1)
            assert fails in err
            return None
        assert status == 0, err
        return json.loads(out)

    return run_command


def test_solve_continue_info_and_plot(mldmft):
    report = mldmft(f"solve {BETHE} -o run.h5")
    assert report["Im_Sigma_iw0"] == pytest.approx(-0.9030, rel=0.006)
    assert report["interaction_energy"] == pytest.approx(2 * report["double_occupancy"])
    assert mldmft("info run.h5")["self_energy"] == "solver"
    report = mldmft("continue run.h5 -o run.h5 --write")
    assert report["block up"]["sum_rule"] == pytest.approx([1], abs=0.01)
    assert report["block up"]["states"] == pytest.approx(1, abs=0.01)
    assert report["written_as"] == "dmft_output/Sigma_w"
    assert mldmft("plot run.h5")["panels"] == ["Sigma_iw", "G_iw", "Sigma_w", "A_w"]
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")
    mldmft(f"solve {BETHE} -o run.h5", fails="already contains")
    mldmft("plot run.h5", fails="--overwrite")
    mldmft("plot run.h5 -o a.png --k-path G X", fails="lattice with wave vectors")
    mldmft("plot run.h5 -o a.png --panels A_kw", fails="but not ['A_kw']")


def test_plot_replaces_continuation_of_earlier_solution(mldmft, monkeypatch):
    drawn = []
    monkeypatch.setattr(plot, "real_axis", lambda function, *_, **__: drawn.append(function))
    mldmft(f"solve {BETHE} -o run.h5")
    mldmft("continue run.h5 -o run.h5")
    mldmft("solve --lattice square --t-prime -1e-1 --beta 5 -U 4 --density 1 -o run.h5 --overwrite")
    assert mldmft("plot run.h5 --panels Sigma_w A_kw")["panels"] == ["Sigma_w", "A_kw"]
    sigma = drawn[0]["up"]
    w = np.linspace(sigma.mesh.w_min, sigma.mesh.w_max, len(sigma.mesh))
    assert trapezoid(-sigma.data.imag.ravel() / np.pi, w) == pytest.approx(4**2 / 4, rel=0.02)


def test_green_function_from_archive_and_table(mldmft):
    mldmft("solve --lattice bethe --beta 10 -U 0 --mu 0 -o run.h5")
    report = mldmft("continue run.h5 --kind green -o run.h5")
    assert report["block up"]["states"] == pytest.approx(1, abs=0.01)
    assert mldmft("plot run.h5")["panels"][-2:] == ["G_w", "A_w"]
    w_n = np.arange(1, 400, 2) * np.pi / 10
    np.savetxt("g.dat", np.c_[w_n, 0 * w_n, 2 * (w_n - np.hypot(w_n, 1))])
    mldmft("continue g.dat --kind green -o real.dat")
    w, _, imaginary, spectrum, _, _ = np.loadtxt("real.dat", unpack=True)
    assert spectrum == pytest.approx(-imaginary / np.pi)
    semicircle = 2 / np.pi * np.sqrt((1 - w**2).clip(0))
    assert trapezoid(np.abs(spectrum - semicircle), w) < 0.1


def write_two_band_chain(path):
    """Write a Wannier90 file of two uncoupled chains with the hopping 0.5."""
    rows = [
        f"0 0 {r} {a} {b} {-0.5 * abs(r) * (a == b)} 0.0\n"
        for r in (-1, 0, 1)
        for b in (1, 2)
        for a in (1, 2)
    ]
    Path(path).write_text("chains\n2\n3\n1 1 1\n" + "".join(rows))


@pytest.mark.slow
def test_wannier90_file_to_momentum_resolved_plot(mldmft):
    write_two_band_chain("a_hr.dat")
    model = "--wannier90 a_hr.dat --beta 4 -U 1 -J 0.2 --density 2"
    report = mldmft(f"solve {model} -o run.h5")
    assert report["mu"] == pytest.approx((3 * 1 - 5 * 0.2) / 2, abs=2e-3)  # particle-hole symmetry
    assert len(report["Z"]) == len(report["double_occupancy"]) == 2
    assert mldmft("continue run.h5")["block up"]["states"] == pytest.approx(2, abs=0.02)
    assert mldmft("plot run.h5 --k-path G X Q=0,0,3/4")["panels"][-2:] == ["A_w", "A_kw"]
    mldmft(f"solve {model} -o sigma.dat")
    from_table = mldmft(f"continue sigma.dat --wannier90 a_hr.dat --mu {report['mu']}")
    assert from_table["block down"]["hartree"] == pytest.approx([1, 1], abs=0.01)
    mldmft(f"database build a.h5 {model.replace('-J 0.2', '')}", fails="must have one band")


def test_progress_bar_shows_iterations_on_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert main(shlex.split(f"solve {BETHE} --method ipt")) == 0
    assert re.search(r"DMFT +\d+%.*iteration 2, residual", terminal.getvalue())


def test_text_tables_as_input_and_output(mldmft):
    energies = np.linspace(-1, 1, 801)
    np.savetxt(
        "dos.csv",
        np.c_[energies, np.sqrt(1 - energies**2)],
        delimiter=",",
        header="E,DOS",
        newline="\r\n",
    )
    report = mldmft("solve --dos dos.csv --beta 10 -U 2 --density 1 -o sigma.dat")
    assert report["Im_Sigma_iw0"] == pytest.approx(-0.9030, rel=0.006)
    mldmft("continue sigma.dat --lattice bethe --mu 1 -U 2 --mesh -6 6 601 -o real.dat")
    w, _, imaginary, spectrum, lower, upper = np.loadtxt("real.dat", unpack=True)
    assert trapezoid([-imaginary / np.pi, spectrum], w) == pytest.approx([1, 1], abs=0.01)
    assert (lower <= upper).all()
    mldmft("continue sigma.dat -o sigma.dat --overwrite", fails="also the input")


@pytest.mark.parametrize(
    ("name", "blocks", "hartree", "sum_rule"),
    [
        ("iqist_sgm.dat", ["block 1", "block 2"], 1.2, 1.44),
        ("dcore_sigma.dat", ["block up", "block dn"], 1.2, 1.44),
        ("edmft_sig.inp", ["Sigma"], 21.5, None),
    ],
)
def test_other_codes_tables_are_continued_whole(mldmft, name, blocks, hartree, sum_rule):
    report = mldmft(f"continue {shlex.quote(str(TABLE_DIRECTORY / name))} -o real.dat")
    assert list(report) == blocks
    for block in report.values():
        assert block["hartree"] == pytest.approx([hartree], abs=0.02)
        # The weight is extrapolated from 64 frequencies of a spectrum with slowly decaying tails.
        assert sum_rule is None or block["sum_rule"] == pytest.approx([sum_rule], rel=0.05)
    assert np.loadtxt("real.dat").shape[1] == 1 + 2 * len(blocks)


def write_two_impurities(path):
    """Write an archive in solid_dmft's layout, with Sigma = k + 1 + 1 / (iw - 1) on impurity k."""
    functions = {}
    for index in range(2):
        sigma = Gf(mesh=MeshImFreq(10, "Fermion", 200), target_shape=(1, 1))
        sigma << index + 1 + inverse(iOmega_n - 1)
        functions[f"Sigma_freq_{index}"] = BlockGf(name_list=["up_0"], block_list=[sigma])
    with HDFArchive(str(path), "w") as archive:
        archive.create_group("DMFT_results")
        archive["DMFT_results"].create_group("last_iter")
        for key, function in functions.items():
            archive["DMFT_results"]["last_iter"][key] = function


def test_all_impurities_are_continued_written_and_plotted(mldmft):
    write_two_impurities("run.h5")
    report = mldmft("continue run.h5 --write -o run.h5")
    for index in range(2):
        assert report[f"block impurity{index}_up_0"]["hartree"] == pytest.approx([index + 1], 0.01)
    assert report["written_as"] == [f"DMFT_results/last_iter/Sigma_maxent_{k}" for k in range(2)]
    assert mldmft("plot run.h5 -o run.png")["panels"] == ["Sigma_iw", "Sigma_w"]


@needs_mpi
@pytest.mark.slow
def test_continue_under_mpirun_writes_and_reports_once(tmp_path):
    """Without --overwrite, a second rank's write would fail, because the entry exists."""
    write_two_impurities(tmp_path / "run.h5")
    run = mpirun(2, *MLDMFT, "continue", "run.h5", "--write", "--json", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert len(json.loads(run.stdout)["written_as"]) == 2


def test_wannier90_file_matches_builtin_lattice(mldmft):
    rows = [(0, 0, 0.1), *((x, y, -0.5) for x, y in [(1, 0), (-1, 0), (0, 1), (0, -1)])]
    text = "date\n1\n5\n1 2 2 2 2\n" + "".join(f"{x} {y} 0 1 1 {t} 0.0\n" for x, y, t in rows)
    Path("a_hr.dat").write_text(text)
    model = "--beta 20 -U 2 --density 0.9"
    read = mldmft(f"solve --wannier90 a_hr.dat {model}")
    built = mldmft(f"solve --lattice square -t 0.25 {model}")
    assert (read["mu"] - 0.1, read["Z"]) == pytest.approx((built["mu"], built["Z"]), abs=1e-4)
    Path("a_hr.dat").write_text(text[:-20])
    mldmft(f"solve --wannier90 a_hr.dat {model}", fails="a_hr.dat")


def test_database_train_and_use_the_model(mldmft):
    sample = "--lattice bethe --beta 8 -U 0.5 2 --density 0.7 0.9 --method learned --workers 1"
    assert mldmft(f"database build a.h5 {sample} --random 40")["metals"] == 40
    mldmft(f"solve {BETHE} -o run.h5")
    assert mldmft("database add b.h5 run.h5 --lattice bethe -U 2 --mu 1")["added"]["converged"]
    assert mldmft("database merge b.h5 a.h5")["records"] == mldmft("info b.h5")["records"] == 41
    assert mldmft("train a.h5 -o model.h5") == mldmft("info model.h5")["validation"]
    assert (
        mldmft("solve --lattice bethe --beta 8 -U 1 --density 0.8 --model model.h5")["method_used"]
        == "learned"
    )
    assert mldmft("plot a.h5 -o a.pdf")["panels"] == ["phases"]
    mldmft("train a.h5 -o run.h5 --overwrite", fails="is no lattice file")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("solve --lattice bethe --beta -1 -U 2 --mu 1", "beta = -1"),
        ("solve --lattice bethe --beta 1e-300 -U 2 --mu 1", "1e-300"),
        ("solve --lattice bethe --beta 1e-20 -U 2 --mu 1", "between 1e-06 and 100000"),
        ("solve --lattice bethe --beta 10 -U 1e300 --mu 1", "1e+300"),
        (f"solve {BETHE} -J 0.2", "has one orbital"),
        (f"solve {BETHE} --orbitals 2", "pass Hund's coupling with -J"),
        (f"solve {BETHE} --orbitals 9 -J 0", "takes 1 to 5"),
        ("continue a.dat --lattice bethe", "pass --mu"),
        ("plot a.h5 --window 1 -1", "MIN < MAX"),
        (f"solve {BETHE} --n-iw 2000000", "2000000"),
        ("solve --lattice square -t 1e300 --beta 1 -U 2 --mu 1", "-t must be between -1e+20"),
        ("continue a.dat --moments 1 1e300", "--moments must be between -1e+20 and 1e+20"),
        (f"solve {BETHE} -t 2", "-t is for a square or cubic"),
        (f"solve {BETHE} -o missing/a.h5", "missing or read-only"),
        (f"solve {BETHE} --method cthyb", "loop with Solver"),
        ("solve --dos none.dat --beta 1 -U 2 --mu 1", "none.dat"),
        ("continue none.h5", "does not exist"),
        ("info .", "is a directory"),
        ("train none.h5 -o m.h5", "no database"),
    ],
)
def test_invalid_input_gives_one_line(mldmft, command, cause):
    mldmft(command, fails=cause)


def test_advice_names_options_instead_of_keywords(mldmft):
    archive = TABLE_DIRECTORY.parent / "stored/d17fe42/objects.h5"
    mldmft(f"continue {shlex.quote(str(archive))}", fails="with --key, from")
    message = """pass kind="green", or tolerance=1e-2, for /a/key=.h5"""
    assert format_message(message) == "pass --kind green, or --tolerance 1e-2, for /a/key=.h5"


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *MLDMFT[1:], "solve", "--help"], capture_output=True
    )
    assert b"--density" in run.stdout
    assert b"numpy" not in run.stderr


def test_run_replaces_solver_in_unedited_script(tmp_path):
    (script := tmp_path / "my script.py").write_text(SCRIPT + "sys.exit(3)")
    run = subprocess.run(
        [*MLDMFT, "run", "--json", script, "--own", "x"], capture_output=True, text=True
    )
    assert run.returncode == 3
    assert "arguments ['--own', 'x']" in run.stderr
    assert json.loads(run.stdout)["methods"]["learned"]["solves"] == 2


@needs_mpi
@pytest.mark.slow
def test_run_under_mpirun_reports_once(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    run = mpirun(2, *MLDMFT, "run", script)
    assert (
        run.returncode,
        run.stdout.count("arguments"),
        run.stdout.count("largest_error_estimate"),
    ) == (0, 2, 1)
