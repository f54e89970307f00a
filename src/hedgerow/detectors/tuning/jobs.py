"""Jobs with the settings that tuning chose. Optuna is imported only when a search is run."""

from dataclasses import replace
from functools import partial

from hedgerow.detectors.job import Job
from hedgerow.detectors.registry import Layer, lazy
from hedgerow.model.scorer import Tuned


def _tuned(name: str, job: Job) -> Tuned:
    """A refit on a part of a job's rows, or on their duplicates, takes that job's result."""
    origin = (job.earlier or job).origin
    assert origin
    found: Tuned = origin.once(("search", name), partial(lazy("tuning.search:search"), name))
    return found


def _job_with(name: str, job: Job) -> Job:
    def make(job: Job) -> Job:
        settings = job.settings.changed(_tuned(name, job).settings)
        return replace(job, settings=settings, earlier=job.earlier and _job_with(name, job.earlier))

    return job.once(("tuned job", name), make)


def tuned_job(layer: Layer, job: Job) -> Job:
    """The job to fit this layer on."""
    return _job_with(layer.tuned_as, job) if job.settings.tune and layer.tuned_as else job


def choices(layers: tuple[Layer, ...], job: Job) -> dict[str, Tuned]:
    """What tuning chose for these layers."""
    names = [layer.tuned_as for layer in layers if layer.tuned_as and job.settings.tune]
    return {name: _tuned(name, job) for name in names}
