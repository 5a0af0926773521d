"""The problems that CTHYB solves wrongly, and the part of G that it fails to sample.

CTHYB measures G_ab by removing a hybridisation line Delta_ab from a diagram. It therefore misses
every diagram of G that has no weight once that line is put back.
"""

import numpy as np

from ..errors import UnsupportedError
from ..problem import DEFAULT_TOLERANCE, ImpurityProblem, compute_g0_iw
from ..util.arrays import Complex, Matrix, Real

#: A bath eigenvalue below this fraction of the largest, or a width below the second fraction of
#: pi T, is a rounding error.
_MIN_RELATIVE_WIDTH = 1e-9
_MIN_WIDTH = 1e-12
#: G_ab counts as unmeasurable if Delta_ab is below this fraction of it, both as relative values.
_MIN_BATH_RATIO = 1e-3


def check_problem(problem: ImpurityProblem, is_complex_build: bool) -> None:
    """Raise `UnsupportedError` if CTHYB would solve `problem` wrongly.

    Parameters
    ----------
    problem : ImpurityProblem
    is_complex_build : bool
        Whether CTHYB was compiled for a complex hybridisation and local Hamiltonian.
    """
    if not (is_complex_build or problem.is_real()):
        part = "The bath or level" if problem.has_real_interaction() else "h_int"
        raise UnsupportedError(
            f"{part} is complex, and the installed CTHYB was compiled for real numbers: it would "
            "drop the imaginary parts."
        )
    occupations = np.eye(len(problem.interaction)) / 2
    for block, weiss in problem.weiss_iw.items():
        widths = np.linalg.eigvalsh((weiss[0].conj().T - weiss[0]) / 2j)
        if widths[0] < max(_MIN_RELATIVE_WIDTH * widths[-1], _MIN_WIDTH * problem.iw[0].imag):
            raise UnsupportedError(
                f"An orbital of block {block!r}, or a combination of its orbitals, has no bath, "
                "and CTHYB cannot measure G without one."
            )
        if len(widths) == 1:
            continue
        green, bath = _compare_off_diagonal(problem, block, occupations)
        missed = green * (bath < _MIN_BATH_RATIO * green)
        if missed.max() > DEFAULT_TOLERANCE:
            row, column = np.unravel_index(missed.argmax(), missed.shape)
            raise UnsupportedError(
                f"Orbitals {row} and {column} of block {block!r} are coupled, but the element of "
                "the hybridisation between them is zero, and CTHYB cannot measure G there. It "
                "needs a basis in which the level is diagonal."
            )


def estimate_unsampled_error(
    problem: ImpurityProblem, occupations: Matrix, measurement_count: float
) -> float:
    """Return the off-diagonal G, relative to the largest G, that a run has probably not sampled.

    Parameters
    ----------
    problem : ImpurityProblem
    occupations : (N, N) array
        The measured <c^dagger_a c_b>.
    measurement_count : float
    """
    pairs = (_compare_off_diagonal(problem, block, occupations) for block in problem.weiss_iw)
    return max(float((g / (1 + measurement_count * g * bath)).max()) for g, bath in pairs)


def compute_hartree_fock(interaction: Matrix, occupations: Matrix) -> Matrix:
    """Return the (N, N) Sigma at infinite frequency, for (N, N) `occupations` <c^dagger_a c_b>."""
    tensor = interaction - interaction.swapaxes(2, 3)
    return np.einsum("acbd,cd->ab", tensor + tensor.transpose(1, 0, 3, 2), occupations) / 2


def _compare_off_diagonal(
    problem: ImpurityProblem, block: str, occupations: Matrix
) -> tuple[Real, Real]:
    """Return the (n, n) off-diagonal magnitudes of G and of Delta, relative to the diagonal ones.

    G is approximated at the first frequency by Hartree-Fock, with every orbital at resonance.
    """
    weiss: Complex = problem.weiss_iw[block]
    own = np.ix_(problem.flavours[block], problem.flavours[block])
    field = weiss[:1] + compute_hartree_fock(problem.interaction, occupations)[own]
    green = np.abs(compute_g0_iw(problem.iw[:1], field - np.diag(field[0].diagonal().real))[0])
    delta = np.abs(weiss - (weiss[-1] + weiss[-1].conj().T) / 2).max(axis=0)
    bath = delta / np.sqrt(np.outer(delta.diagonal(), delta.diagonal()))
    return (green - np.diag(green.diagonal())) / green.max(), bath
