"""Bath levels near or past the last Matsubara frequency, against dense diagonalisation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from discrete_hubbard import DiscreteHubbardModel
from solver_cases import AtomDiagReference, make_bethe_problem, make_hubbard_interaction
from triqs_mldmft.errors import AccuracyError
from triqs_mldmft.impurity.mesh_cutoff import estimate_cutoff_error, measure_far_weight
from triqs_mldmft.numerics.matsubara import compute_frequencies

SHORT_MESH = DiscreteHubbardModel(
    74.043, 2.605, 0.925, [-5.711, 5.027, 8.171, 3.039, 8.62], [0.759, 0.551, 0.654, 0.471, 0.27]
)
FAR_LEVEL = DiscreteHubbardModel(
    279.854, 2.65, 0.96, [6.823, 67.707, 0.739, 0.685, 0.25], [1.913, 6.871, 0.101, 0.243, 0.129]
)


def test_dense_reference_matches_atom_diag():
    sites = [(-0.6, 0.4), (3.0, 0.5)]
    model = DiscreteHubbardModel(8.0, 2.0, 0.7, *np.transpose(sites), field=0.1)
    levels = {("up", 0): -0.8, ("down", 0): -0.6}
    expected = AtomDiagReference(8.0, make_hubbard_interaction(), levels, sites).compute_green(
        "iw", 10
    )
    green, _ = model.compute_green(1j * compute_frequencies(8.0, 10))
    np.testing.assert_allclose(green, [expected[s][10:, 0, 0] for s in ("up", "down")], atol=1e-8)


@pytest.mark.parametrize("method", ["auto", "ed"])
@pytest.mark.parametrize(("model", "n_iw"), [(SHORT_MESH, 32), (FAR_LEVEL, 1025)])
def test_levels_past_the_mesh_are_solved_within_the_tolerance(model, n_iw, method):
    solver = model.run_solver(n_iw, method=method)
    assert solver.error_estimate <= 2e-3
    assert model.compute_error(solver) < min(2e-3, 3 * solver.error_estimate)
    assert len(solver.solution.problem.iw) == n_iw


@pytest.mark.slow
def test_unreachable_tolerance_asks_for_a_larger_n_iw():
    with pytest.raises(AccuracyError, match="increase n_iw = 32"):
        SHORT_MESH.run_solver(32, tolerance=1e-8)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(n_iw=st.integers(8, 2000), ratio=st.floats(20, 1e3), weight=st.floats(1e-5, 0.1))
def test_far_weight_is_that_of_the_far_level_alone(n_iw, ratio, weight):
    iw = 1j * compute_frequencies(10, n_iw)
    energy = ratio * iw[-1].imag
    weiss = weight * energy**2 / (iw - energy) + 0.1 / (iw - 0.01 * iw[-1].imag)
    far_weight = measure_far_weight(10, {"up": weiss.reshape(-1, 1, 1)})
    assert far_weight == pytest.approx(weight, rel=0.01)


def test_usual_mesh_needs_no_extension():
    assert estimate_cutoff_error(make_bethe_problem(300, 4)) < 1e-5
