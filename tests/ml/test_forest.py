import numpy as np

from triqs_mldmft.ml.forest import Forest, make_classifier
from triqs_mldmft.util.storage import load_model, save_model


def test_stored_forest_matches_scikit_learn(tmp_path):
    x, new_x = np.random.default_rng(0).normal(size=(2, 200, 3))
    labels = 2 * (np.hypot(x[:, 0], x[:, 1]) > 1)
    save_model(tmp_path / "f.h5", "test", {"f": Forest.fit(x, labels, 3, seed=4).to_stored()})
    forest = Forest.from_stored(load_model(tmp_path / "f.h5")["f"])
    reference = make_classifier(4).fit(x, labels)
    tree = reference.estimators_[0].tree_
    # Rounding to float32 decides on which side of the first threshold these two points are.
    new_x[:2, tree.feature[0]] = tree.threshold[0] + np.array([-1e-12, 1e-12])
    np.testing.assert_allclose(forest(new_x)[:, [0, 2]], reference.predict_proba(new_x), atol=1e-7)
    assert not forest(new_x)[:, 1].any()
