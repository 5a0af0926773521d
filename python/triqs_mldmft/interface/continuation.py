"""`Continuation`: one call from a finished run to real frequencies."""

import warnings
from typing import Any

from ..continuation import pipeline
from ..continuation.estimate import BlockEstimate
from ..continuation.mesh import choose_real_mesh
from ..convert.lattices import convert_lattice, convert_one_band_lattice
from ..errors import AccuracyWarning, InputError, UnsupportedError
from ..io.continuation_options import apply_options
from ..io.inputs import read_sources
from ..io.sources import MAX_MAGNITUDE, Source
from ..util.storage import PathLike
from ..util.threads import limit_blas_threads
from .continued import ContinuationResult, is_finite_number, make_real_mesh
from .impurity_results import ImpurityResults

METHODS = ("pretrained", "self_consistent")
KINDS = ("self_energy", "green")
#: A function whose two moments are this close to 0 and 1 may be a G. Noise shifts fitted ones.
_GREEN_MOMENT_TOLERANCE = 0.1


class Continuation:
    """Analytic continuation of a self-energy or a Green's function, with nothing to tune.

    Parameters
    ----------
    method : "pretrained" or "self_consistent"
        The shipped autoencoder followed by a fit to the data within their noise; or the loop of the
        paper, which trains on IPT for this lattice, mu and U, and needs TensorFlow.
    model : path, optional
        A model file to use in place of the shipped one.
    seed : int
        For the ensemble behind the band, and for the self-consistent training.
    """

    def __init__(
        self, method: str = "pretrained", *, model: PathLike | None = None, seed: int = 0
    ) -> None:
        if method not in METHODS:
            raise InputError(f"method must be one of {METHODS}, got {method!r}.")
        self.method = method
        self.model = model
        self.seed = seed

    def run(
        self,
        source: Any,
        error: Any = None,
        moments: Any = None,
        mesh: Any = None,
        lattice: Any = None,
        mu: float | None = None,
        U: float | None = None,
        *,
        key: str | None = None,
        kind: str | None = None,
    ) -> Any:
        """Continue a self-energy or a G. It makes no MPI call, so it can run on the master alone.

        Parameters
        ----------
        source
            A solver (CTHYB's or ours), a ``Gf`` or ``BlockGf``, a list of those by impurity, the
            path of an archive, or a pair (w_n, Sigma) whose Sigma is an array or a dict of arrays.
        error : array, or dict by block or by impurity index, optional
            The standard deviation of Re and Im Sigma at each positive frequency. By default it is
            estimated.
        moments : pair, or dict by block or by impurity index, optional
            Sigma at infinity and the coefficient of 1/iw. By default they come from the solver,
            from the interaction and the density, or from the data.
        mesh : MeshReFreq or (w_min, w_max, n_w), optional
        lattice, mu, U : optional
            A one-band Hubbard model with H_int = U n_up n_down, so half filling is at mu = U/2.
            A `LatticeSolver`, live or stored, gives the result its own lattice and mu.
        key : str, optional
            An entry of the archive, or a group to search; by default the last iteration.
        kind : "self_energy" or "green", optional
            The function to continue; by default the self-energy. G may also be on a time or a
            Legendre mesh, and `error` then refers to G(iw).

        Returns
        -------
        ContinuationResult, or ImpurityResults if the source has several impurities
        """
        if kind not in (None, *KINDS):
            raise InputError(f"kind must be one of {KINDS}, got {kind!r}.")
        if kind == "green" and self.method == "self_consistent":
            raise UnsupportedError(
                'method="self_consistent" does not support kind="green": use method="pretrained".'
            )
        mesh = None if mesh is None else make_real_mesh(mesh)
        lattice = None if lattice is None else convert_lattice(lattice)
        hubbard = self._make_hubbard_model(lattice, mu, U)
        sources = apply_options(read_sources(source, key, kind or "self_energy"), error, moments)
        lattice = sources[0].lattice if lattice is None else lattice
        mu = sources[0].mu if mu is None else mu
        with limit_blas_threads():
            impurities = [
                pipeline.continue_blocks(
                    data, method=self.method, model=self.model, seed=self.seed, hubbard=hubbard
                )
                for data in sources
            ]
        if kind is None:
            for data, blocks in zip(sources, impurities, strict=True):
                _warn_if_green(data, blocks)
        is_default_mesh = mesh is None
        if is_default_mesh:
            mesh = make_real_mesh(choose_real_mesh(sources, impurities, lattice, mu))
        results = [
            ContinuationResult(
                blocks,
                mesh,
                method=self.method,
                kind=data.kind,
                scalar=data.scalar,
                key=data.key,
                output_key=data.output_key,
                is_default_mesh=is_default_mesh,
                lattice=lattice,
                mu=mu,
            )
            for data, blocks in zip(sources, impurities, strict=True)
        ]
        return results[0] if len(results) == 1 else ImpurityResults(results)

    def _make_hubbard_model(
        self, lattice: Any, mu: float | None, u: float | None
    ) -> pipeline.HubbardModel | None:
        for name, value in {"mu": mu, "U": u}.items():
            if value is not None and not (is_finite_number(value) and abs(value) <= MAX_MAGNITUDE):
                raise InputError(
                    f"{name} must be a real number of magnitude at most {MAX_MAGNITUDE:g}, got "
                    f"{value!r}."
                )
        if lattice is not None and mu is not None and u is not None:
            lattice = convert_one_band_lattice(lattice)
            return pipeline.HubbardModel(lattice, float(mu), float(u))
        if self.method == "self_consistent":
            raise InputError(
                'method="self_consistent" builds its training set for the model: pass lattice, mu '
                "and U."
            )
        return None


def _warn_if_green(data: Source, blocks: dict[str, BlockEstimate]) -> None:
    """Warn if a function that was continued as a self-energy has the moments of a G."""
    if data.green is not None and all(
        (data.green[block] != values).any() for block, values in data.sigma.items()
    ):
        return  # the source has a G of its own
    for block in blocks.values():
        for estimate in block.orbitals:
            relative_constant = estimate.constants[0] / abs(estimate.values).max(initial=1e-300)
            weight = estimate.weights[0].sum()
            if max(abs(relative_constant), abs(weight - 1)) > _GREEN_MOMENT_TOLERANCE:
                return
    message = (
        "The function has the constant 0 and the weight 1 of a Green's function, but was continued "
        'as a self-energy: pass kind="green", or kind="self_energy" if it is one.'
    )
    warnings.warn(message, AccuracyWarning, stacklevel=3)
