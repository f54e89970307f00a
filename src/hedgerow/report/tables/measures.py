"""The commonest table: a row for each detector, and a column for each measure."""

from hedgerow.core.quantities import percent
from hedgerow.report.cells import NOT_ASSESSED, Cell, NumberFormat, Table, decimals
from hedgerow.report.view import View

Measure = tuple[str, str, NumberFormat]  # heading, metric, format
F1: Measure = ("F1", "f1", decimals)
MCC: Measure = ("MCC", "mcc", decimals)
FPR: Measure = ("FPR", "fpr", percent)
FNR: Measure = ("FNR", "fnr", percent)


def by_detector(
    view: View,
    heading: tuple[str, str, str],
    stage: str,
    measures: list[Measure],
    names: list[str] | None = None,
) -> Table:
    rows: list[list[Cell]] = [
        [name, *(view.number(name, stage, metric, shown) for _, metric, shown in measures)]
        for name in (view.having(stage) if names is None else names)
    ]
    known = [row for row in rows if any(str(cell) != NOT_ASSESSED for cell in row[1:])]
    return Table(*heading, ["Detector", *(title for title, _, _ in measures)], known)
