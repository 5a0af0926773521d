"""The blocks and meshes of a solver, from CTHYB's constructor arguments."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..errors import InputError
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Blocks, Complex
from . import gf

MAX_FLAVOURS = 32
#: These admit every energy unit in use, and keep the fourth power of an energy finite.
MIN_BETA = 1e-40
MAX_BETA = 1e40
#: The largest energy in units of the temperature. Rounding errors are 1e-6 T there.
MAX_BETA_ENERGY = 1e10
MAX_POINTS = {"n_iw": 200_000, "n_tau": 2_000_001, "n_l": 10_000}
#: Matrix elements times mesh points in one Green's function: 800 MB.
MAX_ELEMENTS = 50_000_000


def parse_block_sizes(gf_struct: Any) -> dict[str, int]:
    """Return ``{name: size}`` from pairs or a dict of names, with sizes or lists of indices."""
    example = "give pairs of a name and a size, such as [('up', 1), ('down', 1)]"
    try:
        pairs = [(name, size) for name, size in getattr(gf_struct, "items", lambda: gf_struct)()]
    except (TypeError, ValueError):
        pairs = []
    if not pairs:
        raise InputError(f"gf_struct = {gf_struct!r} names no blocks: {example}.")
    sizes: dict[str, int] = {}
    for name, size in pairs:
        if isinstance(size, Sized) and not isinstance(size, str | Mapping):
            size = len(size)
        if not isinstance(name, str) or not isinstance(size, Integral) or int(size) < 1:
            raise InputError(f"gf_struct has a block {name!r} of size {size!r}: {example}.")
        if name in sizes:
            raise InputError(f"gf_struct has two blocks called {name!r}: give each its own name.")
        sizes[str(name)] = int(size)
    if sum(sizes.values()) > MAX_FLAVOURS:
        raise InputError(
            f"gf_struct has {sum(sizes.values())} spin-orbitals and the limit is {MAX_FLAVOURS}: "
            "keep only the correlated ones."
        )
    return sizes


@dataclass(frozen=True)
class Structure:
    """The constructor arguments of a solver. Create one with `from_arguments`."""

    beta: float
    sizes: dict[str, int]
    n_iw: int
    n_tau: int
    n_l: int
    delta_interface: bool

    @classmethod
    def from_arguments(
        cls, beta: Any, gf_struct: Any, n_iw: Any, n_tau: Any, n_l: Any, delta_interface: Any
    ) -> "Structure":
        """Validate CTHYB's constructor arguments, before anything is allocated."""
        if not isinstance(beta, Real) or not MIN_BETA <= float(beta) <= MAX_BETA:
            raise InputError(
                f"beta = {beta!r} is invalid: give a number from {MIN_BETA:g} to {MAX_BETA:g}."
            )
        sizes = parse_block_sizes(gf_struct)
        for name, value in {"n_iw": n_iw, "n_tau": n_tau, "n_l": n_l}.items():
            if (
                not isinstance(value, Real)
                or not 1 <= float(value) <= MAX_POINTS[name]
                or float(value) % 1
            ):
                raise InputError(
                    f"{name} = {value!r}: give a whole number from 1 to {MAX_POINTS[name]}."
                )
        if n_tau < 2 * n_iw:
            raise InputError(
                f"n_tau = {n_tau} cannot resolve n_iw = {n_iw} frequencies: give n_tau >= "
                f"{2 * n_iw}."
            )
        elements = sum(size**2 for size in sizes.values()) * max(n_tau, n_l)
        if elements > MAX_ELEMENTS:
            raise InputError(
                f"One Green's function would hold {elements:.3g} numbers and the limit is "
                f"{MAX_ELEMENTS:.3g}: lower n_tau = {n_tau}, or use smaller blocks in gf_struct."
            )
        return cls(float(beta), sizes, int(n_iw), int(n_tau), int(n_l), bool(delta_interface))

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's keywords: CTHYB's ``constr_parameters``."""
        return {
            "beta": self.beta,
            "gf_struct": list(self.sizes.items()),
            "n_iw": self.n_iw,
            "n_tau": self.n_tau,
            "n_l": self.n_l,
            "delta_interface": self.delta_interface,
        }

    @cached_property
    def flavours(self) -> dict[tuple[str, int], int]:
        """The flavour index of each (block, index), counted block after block."""
        labels = [(block, index) for block, size in self.sizes.items() for index in range(size)]
        return {label: number for number, label in enumerate(labels)}

    @cached_property
    def iw(self) -> Complex:
        """The points i w_n at positive frequency."""
        return np.asarray(1j * compute_frequencies(self.beta, self.n_iw), complex)

    def make_zero_gf(self, mesh: gf.Mesh) -> gf.BlockGf:
        """Return a ``BlockGf`` of zeros with these blocks, on `mesh`."""
        return gf.triqs.BlockGf(mesh=mesh, gf_struct=list(self.sizes.items()))

    def make_matsubara_gf(self, values_iw: Blocks | None = None) -> gf.BlockGf:
        """Return a new ``BlockGf`` from (n_iw, n, n) values at w_n > 0, or of zeros."""
        g = self.make_zero_gf(gf.make_matsubara_mesh(self.beta, self.n_iw))
        gf.fill_both_signs(g, values_iw or {})
        return g

    def check_energy(self, energy: float, description: str) -> None:
        """Raise `InputError` if `energy`, which `description` names, is too large for beta."""
        if energy > MAX_BETA_ENERGY / self.beta:
            raise InputError(
                f"{description} is {energy:.3g}, and the limit at beta = {self.beta:g} is "
                f"{MAX_BETA_ENERGY:g} / beta: check that both are in the same energy unit."
            )

    def is_compatible(self, g: object) -> bool:
        """Return whether `g` is a ``BlockGf`` like those of `make_matsubara_gf`."""
        shapes = {block: (2 * self.n_iw, size, size) for block, size in self.sizes.items()}
        return (
            isinstance(g, gf.triqs.BlockGf)
            and {block: part.data.shape for block, part in g} == shapes
            and all(part.data.dtype == complex for _, part in g)
            and g.mesh == gf.make_matsubara_mesh(self.beta, self.n_iw)
        )
