"""A decision forest that scikit-learn trains and NumPy evaluates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import import_required
from ..util.arrays import Real
from ..util.storage import Tree

#: The fraction of the features that each split considers.
_SPLIT_FEATURE_FRACTION = 0.7
#: For each field of `Forest`, its key in model files, which never changes.
_FILE_KEYS = {
    "roots": "roots",
    "split_features": "feature",
    "thresholds": "threshold",
    "children": "children",
    "probabilities": "votes",
}


def make_classifier(seed: int = 0, tree_count: int = 100) -> Any:
    """Return extremely randomised trees, whose probabilities vary smoothly between classes."""
    classifier = import_required("sklearn.ensemble", "Training").ExtraTreesClassifier
    return classifier(tree_count, max_features=_SPLIT_FEATURE_FRACTION, random_state=seed)


@dataclass(frozen=True, eq=False)
class Forest:
    """The concatenated nodes of all trees.

    Attributes
    ----------
    roots : (n_trees,) array
    split_features, thresholds : (n_nodes,) arrays
        A point goes to the second child if that feature exceeds the threshold.
    children : (n_nodes, 2) array
        A leaf is its own child.
    probabilities : (n_nodes, n_classes) array
    """

    roots: np.ndarray
    split_features: np.ndarray
    thresholds: Real
    children: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def fit(cls, features: Real, labels: ArrayLike, class_count: int, *, seed: int = 0) -> Forest:
        """Train a forest.

        Parameters
        ----------
        features : (n, n_features) array
        labels : (n,) array
            Integers from 0 to `class_count` - 1, of which some may be absent.
        class_count, seed : int
        """
        classifier = make_classifier(seed).fit(features, labels)
        trees = [estimator.tree_ for estimator in classifier.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = np.vstack(
            [
                np.c_[tree.children_left, tree.children_right] + root
                for tree, root in zip(trees, roots, strict=True)
            ]
        )
        split_features = np.concatenate([tree.feature for tree in trees])
        leaves = np.flatnonzero(split_features < 0)
        children[leaves] = leaves[:, None]
        probabilities = np.zeros((len(children), class_count), np.float32)
        probabilities[:, classifier.classes_] = np.vstack([tree.value[:, 0] for tree in trees])
        probabilities /= probabilities.sum(1, keepdims=True)
        return cls(
            roots,
            split_features.clip(0).astype(np.int16),
            np.concatenate([tree.threshold for tree in trees]),
            children.astype(np.int32),
            probabilities,
        )

    @classmethod
    def from_stored(cls, tree: Tree) -> Forest:
        """Return the forest of a group of a model file."""
        return cls(**{name: tree[key] for name, key in _FILE_KEYS.items()})

    def to_stored(self) -> Tree:
        """Invert `from_stored`."""
        return {key: getattr(self, name) for name, key in _FILE_KEYS.items()}

    def __call__(self, features: Real) -> Real:
        """Return the (m, n_classes) probabilities at (m, n_features) `features`."""
        rounded = np.asarray(features, np.float32)  # as scikit-learn does before it compares
        rows = np.arange(len(rounded))[:, None]
        nodes = np.tile(self.roots, (len(rounded), 1))
        for _ in range(len(self.children)):  # bounded, because a corrupt file can have a cycle
            is_above = rounded[rows, self.split_features[nodes]] > self.thresholds[nodes]
            next_nodes = self.children[nodes, is_above.astype(int)]
            if (next_nodes == nodes).all():
                break
            nodes = next_nodes
        return self.probabilities[nodes].mean(1, dtype=float)
