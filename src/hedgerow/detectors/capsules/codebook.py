"""The private code: one symbol of a small codebook."""

import numpy as np

from hedgerow.core.arrays import Floats, Ints

_ROUNDS = 20
_PRIOR_ROWS = 1.0  # keeps the symbol of a class that is never predicted where it began


def nearest(probabilities: Floats, codebook: Floats, benign: int) -> Ints:
    """(rows,) the closest entry that agrees on whether an attack is more likely than not.

    The first `benign` classes are the benign ones.
    """
    # Unlike a matrix product, einsum rounds each row the same way in any batch.
    closeness = 2 * np.einsum("rc,sc->rs", probabilities, codebook) - (codebook**2).sum(axis=1)
    row_side, symbol_side = (one[:, :benign].sum(axis=1) > 0.5 for one in (probabilities, codebook))
    return np.where(row_side[:, None] == symbol_side, closeness, -np.inf).argmax(axis=1)


def learn_codebook(probabilities: Floats, weight: Floats, benign: int, spare: int) -> Floats:
    """(symbols, classes) by k-means on the classifier's class probabilities.

    Flows that differ only in what the classifier ignores fall together, so a symbol keeps the class
    and little else. Each class starts with a symbol. A spare one goes where the most is being lost.
    """
    anchors = np.eye(probabilities.shape[1])
    codebook = _settled(probabilities, weight, benign, anchors)
    for _ in range(spare):
        symbols = nearest(probabilities, codebook, benign)
        error = weight * ((probabilities - codebook[symbols]) ** 2).sum(axis=1)
        if not error.any():
            break
        worst = symbols == np.bincount(symbols, error).argmax()
        anchors = np.vstack(
            [anchors, np.average(probabilities[worst], axis=0, weights=error[worst])]
        )
        codebook = _settled(probabilities, weight, benign, anchors)
    return codebook


def _settled(probabilities: Floats, weight: Floats, benign: int, anchors: Floats) -> Floats:
    codebook = anchors
    for _ in range(_ROUNDS):
        symbols = nearest(probabilities, codebook, benign)
        sums = [np.bincount(symbols, weight * column, len(anchors)) for column in probabilities.T]
        totals = np.column_stack(sums) + _PRIOR_ROWS * anchors
        codebook = totals / totals.sum(axis=1, keepdims=True)
    return codebook
