"""The self-energy of each block, where the interaction couples different blocks.

Slater's interaction does so with one block for each spin-orbital. As in CTHYB, a block of G is then
that block of the full G, and Sigma is what Dyson's equation gives for it. That is causal too.
"""

import numpy as np

from ...util.arrays import Complex, Matrix
from .discretisation import Discretisation
from .groups import find_groups


class BlockProjection:
    """The map from the full self-energy of `discretisation` to that of the problem's blocks.

    Attributes
    ----------
    groups : list of tuples
        The flavours that the projected Sigma couples.
    permutations : (order, N) array
        Its symmetries.
    """

    def __init__(self, discretisation: Discretisation) -> None:
        self._discretisation = discretisation
        structure = discretisation.base_structure
        self.groups = structure.groups
        self.permutations = structure.permutations[discretisation.symmetries]
        sizes = [len(flavours) for flavours in discretisation.problem.flavours.values()]
        blocks = np.repeat(np.arange(len(sizes)), sizes)
        #: The (N, N) elements that are kept, or None if no other is coupled.
        self._mask = None
        if any(blocks[group[0]] != blocks[group[-1]] for group in self.groups):
            self._mask = mask = np.zeros((len(blocks), len(blocks)), bool)
            for group in self.groups:
                mask[np.ix_(group, group)] = True
            mask &= blocks[:, None] == blocks
            self.groups = find_groups(mask)
            images = mask[self.permutations[:, :, None], self.permutations[:, None]]
            self.permutations = self.permutations[(images == mask).all(axis=(1, 2))]

    def project_sigma(self, sigma: Complex) -> Complex:
        """Return the projection of the whole (n_nodes, N, N) `sigma`."""
        if self._mask is None:
            return sigma
        inverse_g0 = self._discretisation.inverse_g0
        green = np.linalg.inv(inverse_g0 - sigma)
        return (inverse_g0 - np.linalg.inv(green * self._mask)) * self._mask

    def compute_moments(self, density_matrix: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """Return the (N, N) occupations, and the constant and 1/z weight of the projected Sigma."""
        decomposition = self._discretisation.decomposition
        occupations, hartree, weight = decomposition.atom.compute_moments(
            density_matrix, decomposition.strength
        )
        if self._mask is None:
            return occupations, hartree, weight
        couplings = hartree * ~self._mask
        return occupations, hartree * self._mask, (weight + couplings @ couplings) * self._mask
