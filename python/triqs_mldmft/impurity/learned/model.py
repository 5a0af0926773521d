"""An impurity model: a regressor, its training domain, and its file format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...util.storage import PathLike, Tree, check_recipe, make_cached_loader, save_model
from .features import RECIPE
from .network import Network
from .ridge import Ridge

Regressor = Network | Ridge

#: The regressors, by their name in files and in `train_impurity_model`.
REGRESSORS: dict[str, type[Regressor]] = {"kernel_ridge": Ridge, "network": Network}


@dataclass(frozen=True, eq=False)
class ImpurityModel:
    """The content of a model file for `Learned`.

    Attributes
    ----------
    regressor : Network or Ridge
    domain : dict
        "beta_V" and "U_over_V", the largest values trained on; V^2 is the hybridisation's weight.
    record : dict
        "seed", "data_hash", "examples" and the "validation" scores.
    """

    regressor: Regressor
    domain: dict[str, float]
    record: dict[str, Any]

    def save(self, path: PathLike) -> None:
        """Write the model file."""
        name = next(name for name, kind in REGRESSORS.items() if isinstance(self.regressor, kind))
        tree = {"recipe": RECIPE, "regressor": name, "domain": self.domain, **self.record}
        save_model(path, "impurity", {**tree, "parameters": self.regressor.to_stored()})


@make_cached_loader("impurity")
def load_impurity_model(tree: Tree) -> ImpurityModel:
    """Return the model in a file, or the shipped model for None."""
    check_recipe(tree.pop("recipe"), RECIPE)
    regressor = REGRESSORS[tree.pop("regressor")].from_stored(tree.pop("parameters"))
    return ImpurityModel(regressor, tree.pop("domain"), tree)
