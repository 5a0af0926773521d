"""Self-energies with known moments, as the objects that users' archives contain."""

import numpy as np

from triqs_mldmft.convert import gf
from triqs_mldmft.numerics.matsubara import compute_frequencies

BETA = 20.0
IW = 1j * compute_frequencies(BETA, 200)


def compute_sigma(z, constant=1.0, weight=1.0):
    """A Fermi-liquid-like self-energy: two semicircles of half width 1 at +-1.2."""
    shifted = np.asarray(z)[..., None] - [-1.2, 1.2]
    return constant + weight * (shifted - np.sqrt(shifted - 1) * np.sqrt(shifted + 1)).sum(-1)


def make_function(values_by_block):
    """A ``BlockGf`` from (n_iw,) or (n_iw, n, n) values at positive frequencies."""
    blocks = {
        block: gf.extend_to_negative_frequencies(
            values if values.ndim == 3 else values[:, None, None]
        )
        for block, values in values_by_block.items()
    }
    n_iw = len(next(iter(values_by_block.values())))
    return gf.make_block_gf(gf.make_matsubara_mesh(BETA, n_iw), blocks)


def make_sigma(constant=1.0, weight=1.0):
    return make_function(dict.fromkeys(("up", "down"), compute_sigma(IW, constant, weight)))
