"""The settings that tuning may change, and their ranges."""

from collections.abc import Mapping

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from hedgerow.detectors.registry import CAPSULE_PIPELINES

Space = Mapping[str, BaseDistribution]

_BOOSTER: Space = {
    "booster.leaves": IntDistribution(7, 255, log=True),
    "booster.learning_rate": FloatDistribution(0.02, 0.3, log=True),
    "booster.leaf_rows": IntDistribution(10, 100, log=True),
    "booster.column_share": FloatDistribution(0.3, 1.0),
    "booster.l2": FloatDistribution(0.01, 30.0, log=True),
}
_CAPSULES: Space = {
    "scae.columns": IntDistribution(16, 48, step=4),
    "scae.waves": IntDistribution(0, 9),
    "scae.nodes": IntDistribution(40, 160, step=20),
    "scae.encoder_layers": IntDistribution(1, 4),
    "scae.dropout": FloatDistribution(0.0, 0.3),
    "scae.learning_rate": FloatDistribution(0.002, 0.02, log=True),
    "scae.weight_decay": FloatDistribution(0.01, 0.3, log=True),
}
# By detector. Budgets, such as epochs and trees, stay the user's.
SPACES: dict[str, Space] = {
    "booster": _BOOSTER,
    "hardened": _BOOSTER,
    "forest": {"forest_split_power": FloatDistribution(0.2, 0.9)},
    "cnn": {
        "cnn.learning_rate": FloatDistribution(0.0003, 0.02, log=True),
        "cnn.batch": IntDistribution(64, 2048, log=True),
    },
    **dict.fromkeys(CAPSULE_PIPELINES, _CAPSULES),
}
