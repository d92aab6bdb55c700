import numpy as np
import pytest
from river import datasets, evaluate, metrics

from scream.interop import ScreamClassifier, ScreamRegressor


def test_a_weight_multiplies_the_loss():
    """Ones weigh three times what zeros do, so the best constant is 3/4."""
    regressor, classifier, found = ScreamRegressor(), ScreamClassifier(), []
    for y in np.random.default_rng(0).random(3000) < 0.5:
        regressor.learn_one({}, float(y), w=1 + 2 * y)
        classifier.learn_one({}, bool(y), w=1 + 2 * y)
        found.append([regressor.predict_one({}), classifier.predict_proba_one({})[True]])
    assert np.mean(found[1000:], axis=0) == pytest.approx([0.75, 0.75], abs=0.04)


def test_a_weight_of_zero_teaches_nothing_and_a_negative_one_is_refused():
    regressor = ScreamRegressor()
    regressor.learn_one({"a": 1}, 50, w=0)
    with pytest.raises(ValueError, match="w is -1"):
        regressor.learn_one({"a": 1}, 50, w=-1)
    assert regressor.predict_one({"a": 1}) == 0


def test_rivers_evaluation_passes_weights():
    rows = [(x, y, {"w": 2.0}) for x, y in datasets.Phishing().take(300)]
    assert evaluate.progressive_val_score(rows, ScreamClassifier(), metrics.Accuracy()).get() > 0.7
