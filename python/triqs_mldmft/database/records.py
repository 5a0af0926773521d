"""Conversion between a `DMFTResult` and a record: a flat dict of numbers, strings and arrays.

The strings in this module are the keys of the file format, and must not change.
"""

import hashlib
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from ..io.stored_lattice import decode_lattice, encode_lattice
from ..lattice import FunctionLattice, Lattice
from ..lattice_problem import DMFTResult, LatticeProblem
from ..numerics.causal import interpolate_poles
from ..observables import compute_quasiparticle_weight
from ..poles import Poles
from ..util.arrays import Real

Record = dict[str, Any]

#: The keys of a record, which are also the columns of a database file.
FIELDS = (
    *("key", "branch", "lattice", "lattice_parameters", "beta", "U", "mu", "requested_density"),
    *("n_iw", "method", "converged", "insulator", "coexisting", "density", "Z", "error_estimate"),
    *("impurity_error_estimate", "rate", "residuals", "sigma", "bath", "density_matrix"),
)

# The contour on which a lattice that is given as a function is sampled, in units of D.
_CONTOUR_HALF_WIDTH = 2.5
_CONTOUR_HEIGHT_RANGE = (0.01, 0.3)
_RAY_DIRECTIONS = (1 + 0.1j, -1 + 0.1j, 1j)
_RAY_RADII = _CONTOUR_HALF_WIDTH * np.geomspace(1, 8, 7)


@lru_cache(maxsize=64)
def _encode_lattice(lattice: Lattice, beta: float) -> tuple[str, Real]:
    """Return the kind and the parameters from which `_decode_lattice` rebuilds `lattice`."""
    return encode_lattice(lattice) or ("poles", _fit_lattice_poles(lattice, beta))


def _fit_lattice_poles(lattice: Lattice, beta: float) -> Real:
    """Return pole energies, then weights, that reproduce the lattice's G(z) for Im z >= pi T.

    DMFT evaluates G nowhere else, and a file cannot hold the function itself.
    """
    height = float(np.clip(np.pi / beta / lattice.D, *_CONTOUR_HEIGHT_RANGE))
    line = np.arange(-_CONTOUR_HALF_WIDTH, _CONTOUR_HALF_WIDTH, height) + height / 3 + 1j * height
    z = lattice.D * np.r_[line, np.outer(_RAY_RADII, _RAY_DIRECTIONS).ravel()]
    energies, amplitudes = interpolate_poles(z, lattice(z + lattice.mean)[:, None, None])
    return np.r_[energies + lattice.mean, amplitudes[0] ** 2 / (amplitudes**2).sum()]


@lru_cache(maxsize=64)
def _decode_lattice(kind: str, parameter_bytes: bytes) -> Lattice:
    parameters = np.frombuffer(parameter_bytes)
    if kind == "poles":
        return FunctionLattice(Poles.scalar(0, *parameters.reshape(2, -1)))
    return cast(Lattice, decode_lattice(kind, parameters))


def compute_problem_key(problem: LatticeProblem, *settings: object) -> int:
    """Return the 63-bit hash that identifies a point of a database.

    Parameters
    ----------
    problem : LatticeProblem
    *settings : str, int, float or array
        What else determines the solution, such as the method and its tolerance.
    """
    lattice = _encode_lattice(problem.lattice, problem.beta)
    parameters = (problem.beta, problem.u, problem.mu, problem.density, int(problem.n_iw))
    digest = hashlib.sha256()
    for part in (*lattice, *parameters, *settings):
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else f"{part!r},".encode())
    return int.from_bytes(digest.digest()[:8], "big") >> 1


def _encode_poles(poles: Poles) -> Real:
    return np.r_[poles.constant.item(), poles.energies, poles.amplitudes[0] ** 2]


def _decode_poles(values: Real) -> Poles:
    return Poles.scalar(values[0], *np.reshape(values[1:], (2, -1)))


def encode_record(result: DMFTResult, key: int, branch: int = 0) -> Record:
    """Return the record of `result`.

    Parameters
    ----------
    result : DMFTResult
    key : int
        From `compute_problem_key`.
    branch : int
        1 for the second of two solutions at one point, and otherwise 0.
    """
    problem = result.problem
    solution = result.solution
    density_matrix = solution.density_matrix
    kind, parameters = _encode_lattice(problem.lattice, problem.beta)
    return {
        "key": key,
        "branch": branch,
        "lattice": kind,
        "lattice_parameters": parameters,
        "beta": problem.beta,
        "U": problem.u,
        "mu": result.mu,
        "requested_density": np.nan if problem.density is None else problem.density,
        "n_iw": int(problem.n_iw),
        "method": solution.method,
        "converged": int(result.converged),
        "insulator": int(result.phase == "insulator"),
        "coexisting": int(result.coexisting),
        "density": result.density,
        "Z": result.quasiparticle_weight,
        "error_estimate": float(result.error_estimate),
        "impurity_error_estimate": float(solution.error_estimate),
        "rate": float(result.rate),
        "residuals": result.residuals,
        "sigma": _encode_poles(result.sigma),
        "bath": _encode_poles(solution.bath[0]) if solution.bath else np.empty(0),
        "density_matrix": np.empty(0) if density_matrix is None else density_matrix.diagonal(),
    }


def recompute_quasiparticle_weight(record: Record) -> Record:
    """Return `record` with Z from its self-energy. Version 0.1.0 stored another definition."""
    beta = record["beta"]
    energies, weights = np.reshape(record["sigma"][1:], (2, -1))
    sigma_iw = np.sum(weights / (1j * np.pi / beta - energies), keepdims=True)
    return record | {"Z": compute_quasiparticle_weight(sigma_iw, beta)}


def decode_record(record: Record) -> DMFTResult:
    """Return the result in `record`. Its Weiss field follows from its self-energy and lattice."""
    parameter_bytes = np.asarray(record["lattice_parameters"], float).tobytes()
    lattice = _decode_lattice(record["lattice"], parameter_bytes)
    mu = record["mu"]
    density = record["requested_density"]
    filling = {"mu": mu} if np.isnan(density) else {"density": density}
    problem = LatticeProblem(lattice, record["beta"], record["U"], n_iw=record["n_iw"], **filling)
    solution = problem.solution(
        mu,
        _decode_poles(record["sigma"]),
        record["density"],
        record["method"],
        record["impurity_error_estimate"],
    )
    if len(record["density_matrix"]):
        solution = replace(solution, raw_density_matrix=np.diag(record["density_matrix"]))
    if len(record["bath"]):
        solution = replace(solution, bath=(_decode_poles(record["bath"]),) * 2)
    return DMFTResult(
        problem,
        mu,
        solution,
        converged=bool(record["converged"]),
        error_estimate=record["error_estimate"],
        rate=record["rate"],
        residuals=np.asarray(record["residuals"]),
        coexisting=bool(record["coexisting"]),
    )
