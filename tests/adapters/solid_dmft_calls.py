"""The calls that solid_dmft 3.3 makes to CTHYB in one iteration, as a script for ``mldmft run``.

solid_dmft itself needs dft_tools, which no package index provides. The arguments are the path of
the archive, and 1 or 0 for ``delta_interface``.
"""

import sys

from h5 import HDFArchive
from triqs.gf import Fourier, inverse, iOmega_n, make_hermitian
from triqs.operators import n
from triqs.operators.util import U_matrix_kanamori, h_int_kanamori
from triqs.utility import mpi
from triqs_cthyb.solver import Solver
from triqs_cthyb.version import triqs_cthyb_hash, version

path = sys.argv[1]
delta_interface = bool(int(sys.argv[2]))
gf_struct = [("up_0", 2), ("down_0", 2)]
flavours = {(spin, index): (f"{spin}_0", index) for spin in ("up", "down") for index in (0, 1)}
h_int = h_int_kanamori(
    ["up", "down"], 2, *U_matrix_kanamori(2, 2.0, 0.3), 0.3, map_operator_structure=flavours
)
parameters = {
    "imag_threshold": 1e-8,
    "length_cycle": 100,
    "max_time": -1,
    "measure_density_matrix": True,
    "use_norm_as_weight": True,
    "measure_G_l": True,
    "measure_pert_order": False,
    "measure_O_tau_min_ins": 100,
    "move_double": True,
    "move_shift": False,
    "off_diag_threshold": 0.0,
    "n_cycles": int(1e7 / mpi.size),
    "n_warmup_cycles": 1000,
    "random_seed": 34788 + 928374 * mpi.rank,
    "perform_tail_fit": True,
    "fit_max_moment": 4,
    "fit_max_n": None,
    "fit_max_w": 15,
    "fit_min_n": None,
    "fit_min_w": 10,
}
solver = Solver(
    beta=10.0, gf_struct=gf_struct, n_iw=400, n_tau=4001, n_l=35, delta_interface=delta_interface
)
delta_iw = solver.G_iw.copy()
weiss = solver.G_iw.copy()
for block, delta in delta_iw:
    delta << 0.25 * inverse(iOmega_n - 0.3)
    weiss[block] << inverse(iOmega_n + 1.5 - delta)
if delta_interface:
    for block, delta in delta_iw:
        solver.Delta_tau[block] << Fourier(delta)
    parameters["h_loc0"] = -1.5 * sum(n(*flavour) for flavour in flavours.values())
else:
    solver.G0_iw << make_hermitian(weiss)
if mpi.is_master_node():
    with HDFArchive(path, "w") as archive:
        archive["DMFT_input"] = {"h_int": [h_int], "solver": {"it_-1": {"S_0": solver}}}
mpi.barrier()

solver.solve(h_int=h_int, **parameters)

green = weiss.copy()
for block, g_l in solver.G_l:
    green[block].set_from_legendre(g_l)
results = {
    "G0_freq_0": weiss,
    "Gimp_freq_0": make_hermitian(solver.G_iw),
    "Gimp_time_0": solver.G_tau,
    "Sigma_freq_0": solver.Sigma_iw,
    "Delta_time_0": solver.Delta_tau,
    "full_dens_mat_0": solver.density_matrix,
    "h_loc_diag_0": solver.h_loc_diagonalization,
    "Sigma_moments_0": solver.Sigma_moments,
    "G_moments_0": solver.G_moments,
    "Sigma_Hartree_0": solver.Sigma_Hartree,
}
if mpi.is_master_node():
    with HDFArchive(path, "a") as archive:
        archive["DMFT_results"] = {"last_iter": results}
        archive["G_from_legendre"] = green
        archive["occupations"] = solver.orbital_occupations
        archive["solver"] = {"hash": triqs_cthyb_hash, "version": version, "S_0": solver}
