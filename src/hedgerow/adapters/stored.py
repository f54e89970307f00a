"""A Hedgerow model that was trained earlier, audited on these flows as it is."""

from dataclasses import dataclass, replace

import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.inputs import locate, readable_columns
from hedgerow.adapters.scorer import ForeignClasses
from hedgerow.core.arrays import Floats
from hedgerow.detectors.job import Job
from hedgerow.detectors.training import assemble
from hedgerow.flows.aliases import aliased
from hedgerow.flows.dataset import Flows
from hedgerow.flows.encoding import TreeView
from hedgerow.flows.layout import matching
from hedgerow.flows.meanings import OUTCOME
from hedgerow.flows.quantities import Quantity
from hedgerow.model.contract import Model
from hedgerow.model.flow_model import FlowModel
from hedgerow.model.schema import InputSchema
from hedgerow.model.scorer import Facts, Scorer
from hedgerow.readers.batch import Batch, Origin
from hedgerow.sharing.coder import Coder, Preceded


def _sources(schema: InputSchema, flows: Flows, name: str) -> dict[str, list[str]]:
    """For each of the model's columns, the table's: itself, an alias, or what it derives from."""
    table, profile = list(readable_columns(flows)), schema.profile
    by_alias = {ours: theirs for theirs, ours in aliased(table, profile).items()}

    def found(column: str) -> list[str]:
        wanted = [by_alias[known] for known in matching([column], by_alias)] or [column]
        rule = profile.derive.get(column)
        if rule and not matching(wanted, table):
            return [source for case in rule.cases for source in found(case.column)]
        return wanted

    wanted = {column: found(column) for column in schema.columns}
    spelling = locate([one for sources in wanted.values() for one in sources], flows, name)
    return {column: [spelling[one] for one in sources] for column, sources in wanted.items()}


def _read(schema: InputSchema, frame: pl.DataFrame) -> pl.DataFrame:
    return schema.read(Batch(frame, Origin("the flows")))


@dataclass(frozen=True)
class _OnOtherColumns(Scorer):
    """A scorer on a table that has its columns under other names, or only what they derive from."""

    inner: Scorer
    schema: InputSchema
    sources: dict[str, list[str]]

    @property
    def gives_logits(self) -> bool:
        return self.inner.gives_logits

    @property
    def class_count(self) -> int | None:
        return self.inner.class_count

    def _own(self, frame: pl.DataFrame) -> pl.DataFrame:
        return _read(self.schema, frame)

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.inner.margin(self._own(frame))

    def assess(self, frame: pl.DataFrame) -> tuple[Floats, Floats | None]:
        return self.inner.assess(self._own(frame))

    def tree_view(self) -> TreeView | None:
        if (view := self.inner.tree_view()) is None:
            return None
        # How the other host answered is derived from columns that move, and yet does not move.
        outcomes = [name for name, text in self.schema.profile.meanings.items() if text == OUTCOME]
        names = {name: found[0] for name, found in self.sources.items()}
        quantities = {place: one.renamed(names) for place, one in view.quantities.items()}
        quantities |= {
            place: Quantity(name=OUTCOME, weights=tuple((one, 1.0) for one in self.sources[name]))
            for place, name in enumerate(view.sources)
            if name in outcomes and self.sources[name] != [name]
        }
        derived = [self.sources[name] for name in view.sources if name not in outcomes]
        return TreeView(
            view.forest,
            lambda frame: view.encode(self._own(frame)),
            tuple(names[name] for name in view.sources),
            frozenset(source for sources in derived if len(sources) > 1 for source in sources),
            quantities,
        )

    def coder(self) -> Coder | None:
        return Preceded(self._own, coder) if (coder := self.inner.coder()) else None

    def facts(self) -> Facts:
        return self.inner.facts()


def from_model(model: Model, name: str, flows: Flows) -> Candidate:
    about = f"Your saved {model.detector} model"
    if model.is_sequential:  # a history has the portable columns, whatever the table calls them
        return Candidate(name, about, lambda _job: model, already_fitted=True, sequential=True)
    schema, sources = model.schema, _sources(model.schema, flows, name)
    needs = {
        source: schema.columns[column] if len(found) == 1 else readable_columns(flows)[source]
        for column, found in sources.items()
        for source in found
    }
    # Its proof was for the policies that it was trained under, which may not be this audit's.
    heads = [replace(head, proved=False, proof=None) for head in model.heads]

    def build(job: Job) -> Model:
        if list(needs) == list(schema.columns):
            return model.with_heads(heads)
        moved = [replace(one, scorer=_OnOtherColumns(one.scorer, schema, sources)) for one in heads]
        own = model.class_predictor if isinstance(model, FlowModel) else None
        return replace(
            assemble(name, replace(job, schema=job.schema.with_columns(needs)), moved),
            class_names=model.classes.names,
            benign_classes=model.classes.benign,
            class_predictor=own
            and ForeignClasses(lambda rows: own.probabilities(_read(schema, rows))),
        )

    return Candidate(name, about, build, already_fitted=True, needs=needs)
