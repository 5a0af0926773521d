"""Each installation method gives the same files, and they work without the optional packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from triqs_mldmft.version import version

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]

SOLVE_AND_CONTINUE = """
import sys
sys.modules.update(dict.fromkeys(["triqs_cthyb", "tensorflow", "keras", "matplotlib"]))
import triqs_mldmft
from triqs.operators import n
from triqs_mldmft import Bethe, Continuation, LatticeSolver, Solver
lattice_solver = LatticeSolver(20, [("up", 1), ("down", 1)])
lattice_solver.solve(h_int=n("up", 0) * n("down", 0), lattice=Bethe(1.0), mu=0.5)
solver = Solver(20, [("up", 1), ("down", 1)])
solver.G0_iw << lattice_solver.G0_iw
solver.solve(h_int=n("up", 0) * n("down", 0), n_cycles=1000)
assert abs(solver.G_iw["up"].data - lattice_solver.G_iw["up"].data).max() < 1e-2
assert Continuation().run(solver).Sigma_w["up"].data.imag.max() <= 0
print(triqs_mldmft.__file__, solver.method_used)
"""

USE_MISSING_PACKAGE = """
import sys
sys.modules.update(dict.fromkeys({hidden}))
from triqs_mldmft import ED, Bethe, LatticeProblem, solve_dmft
from triqs_mldmft.errors import MissingPackageError
assert solve_dmft(LatticeProblem(Bethe(), 5, 1.0, mu=0.5), ED(n_bath=2)).converged
try:
    {feature}
except MissingPackageError as error:
    print(error)
"""


def run_command(*command, cwd=None, **environment):
    arguments = list(map(str, command))
    process = subprocess.run(
        arguments, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def find_site_packages(prefix):
    (package,) = prefix.glob("lib*/python*/*-packages/triqs_mldmft")
    return package.parent


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, because setuptools writes into the tree that it builds."""
    directory = tmp_path_factory.mktemp("source")
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "python", directory / "python", ignore=ignore)
    for name in ("pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE.txt"):
        shutil.copy(ROOT / name, directory)
    (directory / "tests").mkdir()
    (directory / "tests/test_import.py").write_text(
        "import triqs_mldmft\n"
        f"def test_import(): assert triqs_mldmft.__file__.startswith({str(directory)!r})\n"
    )
    return directory


def configure_cmake(source, build_directory, *options, **environment):
    options = (
        "-S",
        source,
        "-B",
        build_directory,
        f"-DPython_EXECUTABLE={sys.executable}",
        *options,
    )
    return run_command("cmake", *options, **environment)


def install_package(install_method, source, work_directory):
    """Install the project in `source`, and return the prefix."""
    prefix = work_directory / "a prefix"
    if install_method == "cmake":
        build_directory = work_directory / "build"
        output = configure_cmake(source, build_directory, f"-DCMAKE_INSTALL_PREFIX={prefix}")
        assert f"triqs_mldmft {version} " in output
        assert "100% tests passed" in run_command("ctest", "--test-dir", build_directory)
        run_command("cmake", "--install", build_directory)
        return prefix
    if install_method == "wheel":
        run_command(*PIP, "wheel", *OFFLINE, "--wheel-dir", work_directory, source)
        (requirement,) = work_directory.glob(f"triqs_mldmft-{version}-py3-none-any.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for command in (["init"], ["add", "."], ["commit", "--message", "All"]):
            run_command(*git, *command)
        requirement = f"git+file://{source}"
    # Without --ignore-installed, pip would remove the development installation first.
    options = ["--ignore-installed", "--no-compile", "--prefix", prefix]
    run_command(*PIP, "install", *OFFLINE, *options, requirement)
    return prefix


@pytest.mark.parametrize("install_method", ["git", "wheel", "cmake"])
def test_installation_has_every_file_and_the_command(install_method, source, tmp_path):
    if install_method != "wheel" and not shutil.which(install_method):
        pytest.skip(f"needs {install_method}")
    prefix = install_package(install_method, source, tmp_path)
    site_packages = find_site_packages(prefix)
    assert read_files(site_packages / "triqs_mldmft") == read_files(source / "python/triqs_mldmft")
    assert version in run_command(prefix / "bin/mldmft", "--version", PYTHONPATH=str(site_packages))


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("layout", ["lib/python3/dist-packages", "lib64/python3.11/site-packages"])
def test_cmake_installs_beside_triqs_by_default(layout, source, tmp_path):
    site_packages = tmp_path / "prefix" / layout
    (site_packages / "triqs").mkdir(parents=True)
    (site_packages / "triqs/__init__.py").touch()
    output = configure_cmake(source, tmp_path / "build", PYTHONPATH=str(site_packages))
    assert f"installs into {site_packages}\n" in output
    run_command("cmake", "--install", tmp_path / "build")
    assert find_site_packages(tmp_path / "prefix") == site_packages
    assert version in run_command(tmp_path / "prefix/bin/mldmft", "--version")


def test_read_only_installation_works_without_home_or_optional_packages(source, tmp_path):
    site_packages = find_site_packages(install_package("wheel", source, tmp_path))
    # Permissions do not restrict root, but a file where a directory should be does.
    for module in site_packages.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (tmp_path / "file").touch()
    environment = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "file/home"))
    environment |= {"PYTHONPATH": str(site_packages), "NUMBA_CACHE_DIR": ""}
    files = read_files(site_packages)
    output = run_command(sys.executable, "-c", SOLVE_AND_CONTINUE, cwd=tmp_path, **environment)
    assert output.splitlines()[-1] == f"{site_packages}/triqs_mldmft/__init__.py learned"
    assert read_files(site_packages) == files


@pytest.mark.parametrize(
    ("hidden", "feature"),
    [
        (["triqs", "h5", "triqs_cthyb"], "from triqs_mldmft import Solver"),
        (["triqs", "h5", "triqs_cthyb"], "from triqs_mldmft import Continuation, LatticeSolver"),
        (
            ["triqs_cthyb"],
            "from solver_cases import *; "
            "make_bethe_solver(method='cthyb').solve(h_int=make_hubbard_interaction())",
        ),
        (["matplotlib"], "from triqs_mldmft import plot; plot.convergence([1, 0.1])"),
    ],
)
def test_feature_names_its_missing_package_and_other_features_work(hidden, feature):
    script = USE_MISSING_PACKAGE.format(hidden=hidden, feature=feature)
    output = run_command(sys.executable, "-c", script, cwd=ROOT / "tests")
    assert f"conda install -c conda-forge {hidden[0]}" in output
