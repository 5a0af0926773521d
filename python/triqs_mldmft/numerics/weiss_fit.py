"""A causal pole sum for a Weiss field, which may be a complex matrix and reach past its mesh."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from ..poles import Poles
from ..util.arrays import Complex
from .causal import fit_causal_poles, interpolate_poles
from .matsubara import compute_frequencies, get_quadrature

#: Trial energies past the mesh, in units of its last frequency.
_FAR_ENERGIES = np.geomspace(2, 300, 26)
#: Poles past the mesh are used only if they divide the residual by this. They would otherwise
#: fit noise, at the cost of a wrong level.
_MIN_FAR_GAIN = 3
#: The ratio of consecutive interpolation nodes for a matrix.
_NODE_RATIO = 1.6


def fit_weiss_field(weiss_iw: Complex, beta: float, hints: ArrayLike = ()) -> Poles:
    """Return a causal (n, n) function that reproduces `weiss_iw` up to its noise.

    The expectation value of a causal matrix in any vector is a causal scalar. Such scalar fits
    give every element, and a causal matrix is then interpolated through them.

    Parameters
    ----------
    weiss_iw : (n_iw, n, n) complex array
    beta : float
    hints : (n_hints,) array
        Additional trial energies.
    """
    size = weiss_iw.shape[1]
    diagonal = [_fit_scalar(weiss_iw[:, index, index], beta, hints) for index in range(size)]
    if not weiss_iw[:, ~np.eye(size, dtype=bool)].any():
        return Poles.direct_sum(diagonal)

    w_n = compute_frequencies(beta, len(weiss_iw))
    last_node = max([w_n[-1], *(np.abs(fit.energies).max(initial=0) for fit in diagonal)])
    z = 1j * w_n[0] * _NODE_RATIO ** np.arange(np.log(last_node / w_n[0]) / np.log(_NODE_RATIO) + 2)

    def evaluate_fit(fit: Poles) -> Complex:
        """Return the dynamic part at `z`, followed by the constant."""
        return np.append(fit(z) - fit.constant, fit.constant)

    # The function is S + iA, where the residues of S are symmetric and those of A antisymmetric.
    symmetric = np.zeros((len(z) + 1, size, size), complex)
    antisymmetric = np.zeros_like(symmetric)
    for index, fit in enumerate(diagonal):
        symmetric[:, index, index] = evaluate_fit(fit)
    for a, b in combinations(range(size), 2):
        mean_iw = (weiss_iw[:, a, a] + weiss_iw[:, b, b]) / 2
        mean = (symmetric[:, a, a] + symmetric[:, b, b]) / 2
        for part, sign, element_iw in (
            (symmetric, 1, (weiss_iw[:, a, b] + weiss_iw[:, b, a]) / 2),
            (antisymmetric, -1, (weiss_iw[:, a, b] - weiss_iw[:, b, a]) / 2j),
        ):
            if element_iw.any():
                part[:, a, b] = evaluate_fit(_fit_scalar(mean_iw + element_iw, beta, hints)) - mean
                part[:, b, a] = sign * part[:, a, b]
    if not antisymmetric.any():
        return Poles(symmetric[-1].real, *interpolate_poles(z, symmetric[:-1]))
    embedding = np.block([[symmetric, -antisymmetric], [antisymmetric, symmetric]])
    real_form = Poles(embedding[-1].real, *interpolate_poles(z, embedding[:-1]))
    return real_form.transform(np.hstack([np.eye(size), 1j * np.eye(size)]) / np.sqrt(2))


def _fit_scalar(values_iw: Complex, beta: float, hints: ArrayLike) -> Poles:
    """Return the causal fit of (n_iw,) values, with poles past the mesh if the values need them."""
    rule = get_quadrature(len(values_iw))
    z = 1j * np.pi / beta * rule.nodes
    reduced = rule.reduce(values_iw)
    far_energies = z[-1].imag * np.concatenate([-_FAR_ENERGIES, _FAR_ENERGIES])
    fits = [
        fit_causal_poles(values_iw, beta, hints=energies)
        for energies in (hints, np.append(hints, far_energies))
    ]
    near, far = (rule.weights @ np.abs(fit(z)[:, 0, 0] - reduced) ** 2 for fit in fits)
    rounding = np.finfo(float).eps * (rule.weights @ np.abs(reduced) ** 2)
    return fits[1] if near > _MIN_FAR_GAIN**2 * far + rounding else fits[0]
