"""One flat tree ensemble and the kernels on it: grow, predict, explain and certify.

Numba is imported only when a kernel first runs, so this package is as quick to import as NumPy.
"""

from hedgerow.trees.binning import Binned, bin_columns
from hedgerow.trees.certifying import DEFAULT_EFFORT, Certificates, Link
from hedgerow.trees.forest import Forest
from hedgerow.trees.growing import Holdout, grow_forest, holdout_scores
from hedgerow.trees.importers import UnsupportedModel

__all__ = [
    "DEFAULT_EFFORT",
    "Binned",
    "Certificates",
    "Forest",
    "Holdout",
    "Link",
    "UnsupportedModel",
    "bin_columns",
    "grow_forest",
    "holdout_scores",
]
