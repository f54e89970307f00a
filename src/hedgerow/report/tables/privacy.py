"""Tables on what a model file, and a shared code, give away."""

from collections.abc import Iterator

from hedgerow.auditing.stages.privacy import PrivacyDetails
from hedgerow.core.quantities import number, percent
from hedgerow.report.cells import Cell, Number, Table, decimals
from hedgerow.report.tables.measures import Measure, by_detector
from hedgerow.report.view import View


def _membership(view: View) -> Table:
    measures: list[Measure] = [
        ("Members matched", "members_matched", percent),
        ("Others matched", "others_matched", percent),
        ("AUC by scores", "membership_auc", decimals),
        ("Members found", "members_found", percent),
    ]
    caption = (
        "A flow is matched if the file holds one of its rare values, or the whole flow. Members "
        "are found by their scores, when 1% of the others are taken for members. "
        "Guessing gives an AUC of 0.5, and finds 1%."
    )
    heading = ("membership", "What the model file gives away", caption)
    return by_detector(view, heading, "privacy", measures)


def privacy_tables(view: View) -> Iterator[Table]:
    yield _membership(view)
    secrets = (("R²", "reconstruction_r2", decimals), ("Device named", "device_accuracy", percent))
    measures: list[Measure] = [
        (title + side.replace("_", ", "), metric + side, shown)
        for title, metric, shown in secrets
        for side in ("", "_floor", "_ceiling")
    ]
    caption = (
        "R² is the mean over columns, for the strongest observer and learner. The floor is what "
        "the class alone reveals, and the ceiling what the unencoded columns do."
    )
    yield by_detector(view, ("privacy", "What the code gives back", caption), "privacy", measures)
    found = view.each(PrivacyDetails)
    points: list[list[Cell]] = [
        [
            name,
            "none" if point.epsilon is None else f"ε = {number(point.epsilon)}",
            *(
                Number(share, percent)
                for share in (point.truth_probability, point.accuracy, point.fpr)
            ),
            Number(point.reconstruction_r2),
        ]
        for name, details in found.items()
        for point in details.points
    ]
    headings = ["Detector", "Noise", "True symbol sent", "Class accuracy", "FPR", "R²"]
    yield Table("privacy-noise", "At each epsilon", "First seed.", headings, points)
    for name, details in found.items():
        columns = sorted(details.columns, key=lambda one: -one.r2)
        yield Table(
            view.key("privacy-columns", name),
            f"By column: {name}",
            "First seed, most exposed first.",
            ["Column", "R²", "Floor", "Ceiling", "Strongest learner"],
            [
                [
                    one.column,
                    *(Number(r2) for r2 in (one.r2, one.floor, one.ceiling)),
                    one.learner,
                ]
                for one in columns
            ],
        )
