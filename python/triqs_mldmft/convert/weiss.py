"""The Weiss field from ``G0_iw`` or ``Delta_tau``, validated against common mistakes in scripts."""

import logging

import numpy as np

from ..errors import InputError
from ..problem import ImpurityProblem, compute_weiss_iw
from ..util.arrays import Blocks, Complex, Real
from . import gf, mpi
from .delta_tau import transform_delta_tau
from .structure import Structure

logger = logging.getLogger("triqs_mldmft")

#: The largest departure from hermiticity that is averaged away, relative to the function.
_MAX_ASYMMETRY = 0.2
#: The largest acausal part of a bath that counts as Monte Carlo noise: this fraction of the causal
#: part, plus an absolute allowance. Baths from CTHYB runs of 300 to 2000 cycles reach 0.3.
_MAX_ACAUSAL_FRACTION = 0.5
_ACAUSAL_ALLOWANCE = 1e-4
#: An acausal part above this multiple of the causal part means that the sign is wrong.
_WRONG_SIGN_RATIO = 10
#: Relative departures below this are rounding errors, and are not logged.
_LOGGING_THRESHOLD = 1e-7
#: The largest abs(Im Delta) / w at the last frequency.
_MAX_FINAL_SLOPE = 0.2
#: Im Delta / w is constant if it varies by less than this fraction over the upper half of a mesh
#: with at least this many frequencies.
_CONSTANT_SLOPE_SPREAD = 0.02
_MIN_SLOPE_COUNT = 16
#: A mesh with fewer frequencies must reach this multiple of the interaction.
_MIN_FREQUENCY_COUNT = 8
_SHORT_MESH_FACTOR = 10


def convert_g0_to_weiss(g0_iw: gf.BlockGf, structure: Structure) -> Blocks:
    """Return iw - 1/G0 at w_n > 0 by block. Consecutive equal blocks share one array."""
    weiss_iw: Blocks = {}
    previous = None
    for block in structure.sizes:
        data = g0_iw[block].data
        if previous is not None and np.array_equal(data, g0_iw[previous].data):
            weiss_iw[block] = weiss_iw[previous]
            continue
        previous = block
        name = f"G0_iw[{block!r}]"
        g0 = _average_with_adjoint(
            data[structure.n_iw :], data[structure.n_iw - 1 :: -1], name, "f(-iw) = f(iw)^dagger"
        )
        if not g0.diagonal(axis1=1, axis2=2).all():
            raise InputError(
                f"{name} is zero, in whole or in part: fill it before solve(), as in "
                "S.G0_iw << inverse(iOmega_n + mu - Delta), or use delta_interface=True."
            )
        try:
            weiss = compute_weiss_iw(structure.iw, g0)
        except np.linalg.LinAlgError:
            raise InputError(
                f"{name} is a singular matrix: fill it with inverse(iOmega_n + mu - Delta)."
            ) from None
        structure.check_energy(np.abs(weiss[0]).max(), f"The level or bath in {name}")
        _check_decay(weiss, structure.iw.imag, name)
        _check_causality(weiss, structure.iw.imag, name, "inverse(iOmega_n + mu - Delta)")
        weiss_iw[block] = weiss
    return weiss_iw


def convert_delta_tau(delta_tau: gf.BlockGf, structure: Structure) -> Blocks:
    """Return Delta(iw) at w_n > 0 by block."""
    blocks = {}
    for block in structure.sizes:
        data = delta_tau[block].data
        name = f"Delta_tau[{block!r}]"
        values_tau = _average_with_adjoint(data, data, name, "f(tau) = f(tau)^dagger")
        delta_iw = transform_delta_tau(values_tau, structure.beta, structure.n_iw, name)
        structure.check_energy(np.abs(delta_iw[0]).max(), f"The bath in {name}")
        _check_causality(delta_iw, structure.iw.imag, name, "a Delta(tau) that is negative")
        blocks[block] = delta_iw
    return blocks


def check_frequency_cutoff(problem: ImpurityProblem) -> None:
    """Raise `InputError` if the mesh of `problem` ends far inside its bath."""
    w = problem.iw.imag
    final_values = (value for weiss in problem.weiss_iw.values() for value in weiss[-1].diagonal())
    slope = max(abs(value.imag) for value in final_values) / w[-1]
    if slope > _MAX_FINAL_SLOPE or (
        len(w) < _MIN_FREQUENCY_COUNT
        and slope > _LOGGING_THRESHOLD
        and w[-1] < _SHORT_MESH_FACTOR * np.abs(problem.interaction).max()
    ):
        raise InputError(
            f"The {len(w)} Matsubara frequencies end at {w[-1]:.3g}, too low to determine the "
            "bath: raise n_iw until they reach several times the bandwidth."
        )


def _average_with_adjoint(values: Complex, mirrored: Complex, name: str, symmetry: str) -> Complex:
    """Return the mean of `values` and the adjoint of `mirrored`, which `symmetry` makes equal."""
    adjoint = mirrored.conj().transpose(0, 2, 1)
    norm = np.vdot(values, values).real + np.vdot(adjoint, adjoint).real
    if not norm < np.inf:
        raise InputError(
            f"{name} contains NaN or infinity: check the step of the script that fills it."
        )
    difference = adjoint - values
    asymmetry = np.sqrt(np.vdot(difference, difference).real / norm) if norm else 0.0
    if asymmetry > _MAX_ASYMMETRY:
        raise InputError(
            f"{name} violates {symmetry} by {asymmetry:.0%}: fill the whole mesh, with a "
            "hermitian level."
        )
    if asymmetry > _LOGGING_THRESHOLD and mpi.is_master():
        logger.warning(
            "%s violates %s by %.1e of its size; using its symmetric part.",
            name,
            symmetry,
            asymmetry,
        )
    return values + difference / 2 if asymmetry else values


def _check_decay(weiss: Complex, w: Real, name: str) -> None:
    """Raise `InputError` if G0 decays as 1 / (a iw): Im Weiss / w then stays at 1 - a."""
    for index in range(weiss.shape[1]):
        slope = weiss[-1, index, index].imag / w[-1]
        if abs(slope) > _MAX_FINAL_SLOPE and len(w) >= _MIN_SLOPE_COUNT:
            slopes = weiss[len(w) // 2 :, index, index].imag / w[len(w) // 2 :]
            if np.ptp(slopes) < _CONSTANT_SLOPE_SPREAD * abs(slope):
                raise InputError(
                    f"{name} does not decay as 1/iw: its inverse grows as {1 - slope:.3g} iw. "
                    "Fill it with inverse(iOmega_n + mu - Delta), with no factor in front."
                )


def _check_causality(weiss: Complex, w: Real, name: str, remedy: str) -> None:
    """Raise `InputError` if Im Delta > 0 by more than noise, and log it if by less."""
    for index in range(weiss.shape[1]):
        # Im Delta / w is dimensionless, so these sums do not depend on the energy unit.
        slopes = weiss[:, index, index].imag / w
        if slopes.max() <= 0:
            continue
        acausal = slopes[slopes > 0].sum()
        causal = -slopes[slopes < 0].sum()
        fraction = acausal / (acausal + causal)
        if acausal > _LOGGING_THRESHOLD + _WRONG_SIGN_RATIO * causal:
            raise InputError(
                f"The bath in {name} has the wrong sign, Im Delta(iw) > 0: give {remedy}."
            )
        if acausal > _ACAUSAL_ALLOWANCE + _MAX_ACAUSAL_FRACTION * causal:
            raise InputError(
                f"The bath in {name} is not causal: {fraction:.0%} of Im Delta(iw) is positive, "
                "which is too much for noise. Check its signs, or use better statistics."
            )
        if acausal > _LOGGING_THRESHOLD * (1 + causal) and mpi.is_master():
            logger.warning(
                "The bath in %s is noisy: Im Delta > 0 at %d of %d frequencies, with %.2g %% of "
                "its weight.",
                name,
                np.count_nonzero(slopes > 0),
                len(w),
                100 * fraction,
            )
