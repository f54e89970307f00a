"""An audit's results, arranged for the tables and charts to look up."""

from hedgerow.auditing.detector_results import DetectorResults
from hedgerow.auditing.results import OwnDetails, Results
from hedgerow.auditing.summary import Lookup
from hedgerow.core.files import free_file_name
from hedgerow.report.cells import Number, NumberFormat, decimals

_LONGEST_SLUG = 60


def _slugs(names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}

    def is_taken(slug: str) -> bool:
        return slug.lower() in map(str.lower, found.values())  # as some file systems ignore case

    for name in dict.fromkeys(names):
        found[name] = free_file_name(name, is_taken, _LONGEST_SLUG)
    return found


class View:
    def __init__(self, results: Results) -> None:
        self.results, self.lookup = results, Lookup(results.summary)
        self.data, self.policies = results.data, results.policies
        self.names = [one.name for one in results.detectors]
        self.detectors = {
            one.name: DetectorResults(one, results, self.lookup) for one in results.detectors
        }
        stages = (row.stage for row in results.summary)
        self._slugs = _slugs([*self.names, *(one.name for one in self.policies), *stages])

    def key(self, stem: str, name: str) -> str:
        """For a table or a figure of one detector, policy or stage. It is safe as a file name."""
        return f"{stem}-{self._slugs[name]}"

    def estimate(
        self,
        detector: str,
        stage: str,
        metric: str,
        shown: NumberFormat,
        level: float | None = None,
    ) -> Number:
        """With its interval, where the results have one."""
        where = (detector, stage, metric, None, level)
        return Number(self.lookup.mean(*where), shown, interval=self.lookup.interval(*where))

    def number(
        self,
        detector: str,
        stage: str,
        metric: str,
        shown: NumberFormat = decimals,
        at: tuple[str, float] | tuple[()] = (),
    ) -> Number:
        row = self.lookup.row(detector, stage, metric, *at)
        return Number(row.mean, shown, row.std) if row else Number(None)

    def details(self, detector: str, kind: type[OwnDetails]) -> OwnDetails | None:
        return self.detectors[detector].details(kind)

    def each(self, kind: type[OwnDetails]) -> dict[str, OwnDetails]:
        """The first seed's details, for every detector that has them."""
        return {name: found for name in self.names if (found := self.details(name, kind))}

    def having(self, stage: str) -> list[str]:
        measured = {row.detector for row in self.results.summary if row.stage == stage}
        return [name for name in self.names if name in measured]

    def notes(self, detector: str) -> list[str]:
        stages = [stage for run in self.detectors[detector].runs for stage in run.stages.values()]
        return list(dict.fromkeys(note for stage in stages for note in stage.notes))
