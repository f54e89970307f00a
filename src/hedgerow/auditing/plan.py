"""What an audit will do, settled before any detector is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.choosing import candidates_for
from hedgerow.auditing.history_split import HistorySplit, assumed_benign, split_history
from hedgerow.auditing.stages.contract import QUICK_EFFORT, Effort
from hedgerow.auditing.timeline import LaterFlows, Traffic, require_traffic
from hedgerow.core.defaults import ATTACK_RATE, SEED
from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.detectors.registry import DETECTORS, NEURAL_HINT
from hedgerow.detectors.settings import Settings, require_seed
from hedgerow.flows import roles
from hedgerow.flows.census import Census, take_census
from hedgerow.flows.dataset import Flows
from hedgerow.flows.layout import matching, require_column
from hedgerow.flows.leakage import LabelLeak, find_leaks
from hedgerow.flows.profile import PolicySpec
from hedgerow.flows.rows import Rows
from hedgerow.flows.values import Kind
from hedgerow.model.schema import InputSchema
from hedgerow.threat.binding import PolicyName, choose_policies

SEEDS = (SEED, 2027, 314159)
BASELINE = "baseline"


@dataclass(frozen=True)
class Request:
    """The arguments of `hedgerow.audit`, as lists."""

    settings: Settings
    detectors: Sequence[tuple[str | None, object]] = ()  # each with its name, if it was given one
    policies: Sequence[PolicyName] = ()
    test: object = None
    split_by: str | None = None
    split_time: str | None = None
    seeds: Sequence[int] = ()
    threshold: float | None = None
    require: Sequence[str] = ()
    local_net: Sequence[str] = ()
    baseline: object = None
    attack_rate: float = ATTACK_RATE
    flows_per_day: float | None = None


@dataclass(frozen=True)
class AuditPlan:
    """Everything that a worker needs. It can be pickled, as `Flows` cannot."""

    rows: Rows
    test_rows: Rows | None
    split_by: str | None
    split_time: str | None
    schema: InputSchema
    specs: dict[str, PolicySpec]
    device_column: str | None
    shortcuts: list[str]  # features that nearly give the label
    seeds: list[int]
    threshold: float | None
    threshold_for_all: bool  # it is meant for fitted models, but there are none
    settings: Settings
    effort: Effort
    local_net: Sequence[str]
    history: HistorySplit | None  # if a sequential detector is audited
    tests_every_row: bool  # nothing is to be fitted, and no test rows were named
    later: LaterFlows | None  # unless the test rows were named, or every detector is sequential
    traffic: Traffic
    baseline: str | None  # the detector that the others are compared with

    @property
    def kind_of_split(self) -> str:
        if self.test_rows is not None:
            return "test"
        if self.tests_every_row:
            return "all"
        return "group" if self.split_by else "time" if self.split_time else "random"

    def split(self, seed: int) -> roles.Split:
        cap = self.settings.fit_rows
        if self.test_rows is not None:
            return roles.split_given(self.rows, self.test_rows, seed, cap)
        if self.split_by:
            return roles.split_by_group(self.rows, self.split_by, seed, cap)
        if self.split_time:
            return roles.split_by_time(self.rows, self.split_time, seed, cap)
        if self.tests_every_row:
            return roles.all_for_testing(self.rows, seed, cap)
        return roles.split_at_random(self.rows, seed, cap)


@dataclass
class Preparation:
    plan: AuditPlan
    census: Census
    test_census: Census | None
    leaks: list[LabelLeak]
    candidates: list[Candidate]
    notes: list[str]


def _check(request: Request) -> None:
    if sum(one is not None for one in (request.test, request.split_by, request.split_time)) > 1:
        raise InputError(
            f"Give only one of {option('test')}, {option('split_by')} and {option('split_time')}."
        )
    if request.threshold is not None and not 0 < request.threshold <= 1:
        raise InputError(
            f"{option('threshold')} must be above 0 and at most 1, not {request.threshold}."
        )
    if request.threshold is not None and request.settings.max_fpr is not None:
        raise InputError(
            f"{option('threshold')} and {option('max_fpr')} both set the threshold; give only one."
        )
    for seed in request.seeds:
        require_seed(seed)
    require_traffic(request.attack_rate, request.flows_per_day)


def _split_column(flows: Flows, name: str | None, keyword: str) -> str | None:
    return name and require_column(name, [column.name for column in flows.columns], option(keyword))


def labelled(flows: Flows, request: Request) -> Flows:
    """Sequential detectors alone need no labels, as attacks are planted for them."""
    if request.detectors and (assumed := assumed_benign(flows, request.test)) is not None:
        asked = candidates_for(request.detectors, assumed)
        return assumed if all(one.sequential for one in asked) else flows
    return flows


def _with_baseline(candidates: list[Candidate], given: object, flows: Flows) -> list[Candidate]:
    if any(one.name == BASELINE for one in candidates):
        raise InputError(f"With {option('baseline')}, no other detector may be named {BASELINE}.")
    (baseline,) = candidates_for([(None, given)], flows)
    if any(one.sequential != baseline.sequential for one in candidates):
        raise InputError(
            "A novelty model is tested on other rows than the rest, so it can only be compared "
            f"with another novelty model; leave out {option('baseline')}, or the other detectors."
        )
    about = f"{baseline.about} ({baseline.name})"
    return [*candidates, replace(baseline, name=BASELINE, about=about)]


def _candidates(flows: Flows, request: Request, notes: list[str]) -> list[Candidate]:
    defaults = {name: one for name, one in DETECTORS.items() if one.audited_by_default}
    available = [(None, name) for name, one in defaults.items() if one.is_available]
    if not request.detectors and len(available) < len(defaults):
        notes.append(NEURAL_HINT)
    candidates = candidates_for(request.detectors or available, flows)
    has_saved_sequential = any(one.sequential and one.already_fitted for one in candidates)
    if has_saved_sequential and (request.settings.max_fpr is not None or request.local_net):
        raise InputError(
            f"A saved novelty model keeps its own threshold and network; leave out "
            f"{option('max_fpr')} and {option('local_net')}, or train it again with them."
        )
    if request.settings.tune and not any(one.built_in and not one.sequential for one in candidates):
        raise InputError(
            f"{option('tune')} is for the built-in supervised detectors; leave it out."
        )
    if request.baseline is None:
        return candidates
    return _with_baseline(candidates, request.baseline, flows)


def prepare(flows: Flows, request: Request) -> Preparation:
    _check(request)
    quick, notes = request.settings.quick, list[str]()
    candidates = _candidates(flows, request, notes)
    baseline = None if request.baseline is None else BASELINE
    specs = choose_policies(flows, request.policies)

    split_by = _split_column(flows, request.split_by, "split_by")
    split_time = _split_column(flows, request.split_time, "split_time")
    test = None if request.test is None else flows.alike(request.test)
    device = matching([flows.profile.device], (flows if test is None else test).first.frame.columns)
    device = matching(device, flows.first.frame.columns)
    carry: dict[str, Kind] = dict.fromkeys(
        filter(None, (*device, split_by, split_time)), "category"
    )
    for candidate in candidates:
        carry |= candidate.needs
    time = next(iter(matching([split_time, flows.profile.time], flows.first.frame.columns)), None)
    timed: dict[str, Kind] = {time: "category"} if time else {}
    census = take_census(flows, carry=timed | carry, apart_by=split_by or split_time)
    only_for_order = timed.keys() - carry.keys() - flows.features.keys()
    test_census = None if test is None else take_census(test, features=flows.features, carry=carry)
    notes += census.notes()
    if test_census:
        notes += [f"Test table: {note}" for note in test_census.notes()]
    if split_by in flows.features or split_time in flows.features:
        notes.append(f"{listed([split_by or split_time])} splits the rows and is also a feature.")

    leaks = find_leaks(census, flows.features)
    has_named_test = bool(test is not None or split_by or split_time)
    tests_later = not has_named_test and not all(one.sequential for one in candidates)
    fits_nothing = all(one.already_fitted for one in candidates)
    tests_every_row = fits_nothing and not has_named_test and request.settings.max_fpr is None
    seeds = [int(seed) for seed in dict.fromkeys(request.seeds)]
    seeds = seeds or list(SEEDS[: 1 if quick or tests_every_row else 3])
    history = None
    if any(one.sequential for one in candidates):
        if not len(census.rows):
            raise InputError("An audit needs labelled flows, and none of these has a label.")
        history = split_history(flows, test, split_by, split_time, seeds[0])
    plan = AuditPlan(
        rows=replace(census.rows, frame=census.rows.frame.drop(only_for_order)),
        test_rows=test_census.rows.with_classes(census.rows.classes) if test_census else None,
        split_by=split_by,
        split_time=split_time,
        schema=InputSchema.of(flows, seeds[0]).with_policies(specs),
        specs=specs,
        device_column=device[0] if device else None,
        shortcuts=[leak.column for leak in leaks if leak.column in flows.features],
        seeds=seeds,
        threshold=request.threshold,
        threshold_for_all=not any(one.already_fitted for one in candidates if one.name != baseline),
        settings=request.settings,
        effort=QUICK_EFFORT if quick else Effort(),
        local_net=request.local_net,
        history=history,
        tests_every_row=tests_every_row,
        later=LaterFlows.of(census.rows, time) if tests_later else None,
        traffic=Traffic.of(census, time, request.attack_rate, request.flows_per_day),
        baseline=baseline,
    )
    return Preparation(plan, census, test_census, leaks, candidates, notes)
