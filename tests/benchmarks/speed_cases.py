"""The cases of speed.py.

A case prepares its input at `scale` times the usual size, and returns the function to time.
"""

import pickle
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from h5 import HDFArchive
from triqs.gf import BlockGf, Gf, MeshImFreq, MeshReFreq, SemiCircular, inverse, iOmega_n
from triqs.operators import n

import triqs_mldmft as ml

BETA = 40
SPINS = [("up", 1), ("down", 1)]
H_INT = 2 * n("up", 0) * n("down", 0)
N_IW = 1025
TAU_INTERVAL_COUNT = 10_000


def make_impurity_solver(scale=1, solver_class=None, **options):
    mesh_sizes = {"n_iw": N_IW * scale, "n_tau": TAU_INTERVAL_COUNT * scale + 1}
    solver = (solver_class or ml.Solver)(BETA, SPINS, **mesh_sizes | options)
    solver.G0_iw << inverse(iOmega_n + 0.8 - 0.25 * SemiCircular(1))
    return solver


def solve_impurity(**options):
    solver = make_impurity_solver(**options)
    solver.solve(h_int=H_INT)
    return solver


def make_noisy_sigma(n_iw=N_IW, seed=0):
    iw = 1j * np.arange(1, 2 * n_iw, 2) * np.pi / BETA
    noise = np.random.default_rng(seed).normal(size=2 * n_iw).view(complex)
    values = 1 + (ml.Bethe(0.8)(iw - 1) + ml.Bethe(0.8)(iw + 1.3)) / 2
    values += 1e-4 * (abs(iw) + 1) ** 2 * noise
    data = np.r_[values[::-1].conj(), values].reshape(-1, 1, 1)
    return Gf(mesh=MeshImFreq(BETA, "Fermion", n_iw), data=data)


def make_hybridisation(scale):
    delta_iw = Gf(mesh=MeshImFreq(BETA, "Fermion", N_IW * scale), target_shape=[1, 1])
    return delta_iw << 0.25 * SemiCircular(1)


def write_archive(scale, path="run.h5"):
    with HDFArchive(path, "w") as archive:
        for iteration in range(20 * scale):
            archive[f"Sigma-{iteration}"] = make_noisy_sigma()
    return path


def draw_lattice_problems(scale):
    ranges = {"beta": (10, 20), "U": (0.5, 1.8), "density": (0.7, 1)}
    return ml.random_problems(100 * scale, ml.Bethe(), **ranges)


def build_training_database(scale, path="database.h5"):
    """Build it with ED, so that it trains both kinds of model. Later calls reuse the file."""
    problems = draw_lattice_problems(scale)
    return ml.build_database(path, problems, method=ml.ED(n_bath=4), tolerance=1e-3).path


def prepare_solve(scale, method):
    return partial(make_impurity_solver(scale, method=method).solve, h_int=H_INT)


def prepare_multiorbital_ed(scale, orbital_count):
    # Drawing a problem runs ED. Later calls read the file, so that their first solve is cold.
    path = Path(f"problems-{orbital_count}.pickle")
    if not path.exists():
        from multiorbital_problems import draw_problem

        problems = [draw_problem(seed, orbital_count)[0] for seed in range(scale)]
        path.write_bytes(pickle.dumps(problems))
    problems = pickle.loads(path.read_bytes())
    return lambda: [ml.ED()(problem) for problem in problems]


def prepare_g_tau(scale):
    solver = make_impurity_solver(n_tau=TAU_INTERVAL_COUNT * scale + 1)
    return lambda: (solver.solve(h_int=H_INT), solver.G_tau)


def prepare_g_l(scale):
    solver = make_impurity_solver(n_l=50 * scale)
    return lambda: (solver.solve(h_int=H_INT), solver.G_l)


def prepare_archive_round_trip(scale):
    solver = solve_impurity(scale=scale)

    def store_and_load():
        with HDFArchive("solver.h5", "w") as archive:
            archive["S"] = solver
            return archive["S"]

    return store_and_load


def prepare_bath_fit(scale):
    delta_iw = make_hybridisation(scale)
    return lambda: ml.fit_bath(delta_iw)


def prepare_lattice_solver(scale):
    solver = ml.LatticeSolver(BETA, SPINS, N_IW * scale, TAU_INTERVAL_COUNT * scale + 1)
    return partial(solver.solve, h_int=H_INT, lattice=ml.Cubic(0.2, -0.03), density=0.85)


def prepare_tabulated_lattice(scale):
    solver = ml.LatticeSolver(BETA, SPINS)
    energies = np.linspace(-1, 1, 1000 * scale)
    lattice = (energies, np.sqrt(1 - energies**2))
    return partial(solver.solve, h_int=H_INT, lattice=lattice, density=0.85)


def prepare_loop(scale):
    problem = ml.LatticeProblem(ml.Square(0.25), BETA, 2, density=0.85, n_iw=N_IW * scale)
    return lambda: ml.solve_dmft(problem, ml.ED(), surrogate=ml.Learned())


def prepare_continuation(scale):
    sigma = make_noisy_sigma(N_IW * scale)
    return lambda: ml.Continuation().run(sigma).Sigma_w


def prepare_block_continuation(scale):
    blocks = {str(seed): make_noisy_sigma(seed=seed) for seed in range(2 * scale)}
    sigma = BlockGf(name_list=list(blocks), block_list=list(blocks.values()))
    return lambda: ml.Continuation().run(sigma).Sigma_w


def prepare_archive_continuation(scale):
    path = write_archive(scale)
    return lambda: ml.Continuation().run(path).write(path, overwrite=True)


def prepare_spectral_function(scale):
    result = ml.Continuation().run(make_noisy_sigma(), mesh=(-6, 6, 2000 * scale + 1))
    return lambda: result.spectral_function(ml.Square(0.25), 1)


def prepare_momentum_resolved(scale):
    result = ml.Continuation().run(make_noisy_sigma())
    k_points = np.linspace([0, 0], [np.pi, np.pi], 300 * scale)
    return lambda: result.momentum_resolved(k_points, ml.Square(0.25), 1)


def prepare_database_build(scale):
    paths = (f"built-{index}.h5" for index in count())
    return lambda: ml.build_database(
        next(paths), draw_lattice_problems(scale), method="learned", tolerance=1e-3, workers=1
    )


def prepare_database_merge(scale):
    source = build_training_database(scale)
    targets = (f"merged-{index}.h5" for index in count())
    return lambda: ml.merge_databases(next(targets), source)


def prepare_training(scale, kind):
    path = build_training_database(scale)
    return lambda: getattr(ml, f"train_{kind}_model")(path, f"{kind}.h5")


def prepare_cthyb():
    from triqs_cthyb import Solver

    solver = make_impurity_solver(solver_class=Solver)
    return partial(solver.solve, h_int=H_INT, n_cycles=100_000, verbosity=0)


def prepare_discretize_bath():
    from triqs.gf.tools import discretize_bath

    return lambda: discretize_bath(make_hybridisation(1), 5, eps0=2.0, V0=0.2)


def prepare_pade():
    sigma_w = Gf(mesh=MeshReFreq((-6, 6), 2001), target_shape=[1, 1])
    return partial(sigma_w.set_from_pade, make_noisy_sigma())


CASES = {
    "solve, learned; frequencies": partial(prepare_solve, method="learned"),
    "solve, ed; frequencies": partial(prepare_solve, method="ed"),
    "solve, ipt; frequencies": partial(prepare_solve, method="ipt"),
    "ED, two orbitals; problems": partial(prepare_multiorbital_ed, orbital_count=2),
    "ED, three orbitals; problems": partial(prepare_multiorbital_ed, orbital_count=3),
    "solve and G_tau; times": prepare_g_tau,
    "solve and G_l; order": prepare_g_l,
    "store and load a solver; frequencies": prepare_archive_round_trip,
    "fit_bath; frequencies": prepare_bath_fit,
    "LatticeSolver; frequencies": prepare_lattice_solver,
    "LatticeSolver; points of a DOS": prepare_tabulated_lattice,
    "DMFT loop with ED; frequencies": prepare_loop,
    "continue; frequencies": prepare_continuation,
    "continue; blocks": prepare_block_continuation,
    "continue and write; archive size": prepare_archive_continuation,
    "A(w) with its band; real frequencies": prepare_spectral_function,
    "A(k, w); k points": prepare_momentum_resolved,
    "build a database; records": prepare_database_build,
    "merge databases; records": prepare_database_merge,
    "train, lattice; records": partial(prepare_training, kind="lattice"),
    "train, impurity; records": partial(prepare_training, kind="impurity"),
}
#: For some cases, the name and the preparation of another program's equivalent at the usual size.
PEERS = {
    "solve, learned; frequencies": ("CTHYB, 1e5 cycles", prepare_cthyb),
    "fit_bath; frequencies": ("discretize_bath", prepare_discretize_bath),
    "continue; frequencies": ("Pade", prepare_pade),
}

CTHYB_SCRIPT = """
from speed_cases import H_INT, make_impurity_solver
from triqs_cthyb import Solver
solver = make_impurity_solver(solver_class=Solver)
for _ in range({solve_count}):
    solver.solve(h_int=H_INT, n_cycles=10000)
"""


def prepare_commands(scale):
    """Write the input files of the commands, and return the arguments of mldmft by row name."""
    n_iw = N_IW * scale
    sigma = make_noisy_sigma(n_iw)
    frequencies = np.imag([complex(point) for point in sigma.mesh.values()])
    np.savetxt("sigma.dat", np.c_[frequencies, sigma.data.ravel().real, sigma.data.ravel().imag])
    Path("script.py").write_text(CTHYB_SCRIPT.format(solve_count=20 * scale))
    model = "--lattice bethe --beta 20 -U 0.5 1.8 --density 0.7 1 --method learned"
    return {
        "--help": "--help",
        "run; solves": "run script.py",
        "solve; frequencies": f"solve --lattice cubic --beta 8 -U 8 --density 0.9 --n-iw {n_iw}",
        "continue a table; rows": "continue sigma.dat -o sigma_w.dat --overwrite",
        "continue; archive size": f"continue {write_archive(scale)}",
        "info; archive size": "info run.h5",
        "plot; archive size": "plot run.h5 -o run.png --overwrite",
        "database build; records": f"database build new.h5 {model} --random {100 * scale}",
        "train; records": f"train {build_training_database(scale)} -o model.h5 --overwrite",
    }
