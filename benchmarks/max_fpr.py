"""How often `--max-fpr` is exceeded on test flows, over many splits of three real tables.

A test set is itself a sample, so a rate that is kept can still be exceeded there by chance.
"Clearly" counts the splits where a one-sided binomial test at 5% says that it was not chance.
"""

import sys
from functools import partial

import numpy as np
from scipy.stats import binom

import hedgerow
from benchmarks.harness import data_file
from hedgerow.auditing.plan import Request, prepare
from hedgerow.auditing.trial import Trial
from hedgerow.detectors.false_alarms import fit_within_max_fpr
from hedgerow.detectors.settings import Settings
from hedgerow.detectors.training import fit_model

TABLES = {
    "UNSW-NB15": "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
    "ToN-IoT": "ton-iot/train_test_network.csv.gz",
    "RT-IoT2022": "rt-iot2022/RT_IOT2022.csv.gz",
}
DETECTORS, RATES = ("booster", "layered"), (0.01, 0.001)


def outcomes(plan, seed):
    """For each detector and rate: false alarms, benign flows, and the share of attacks caught."""
    trial = Trial(plan, seed)
    job, test = trial.job, trial.split.test
    job.predicts_classes = False
    for rate in RATES:
        job.settings = job.settings.model_copy(update={"max_fpr": rate})  # the fits are shared
        for name in DETECTORS:
            alert = fit_within_max_fpr(partial(fit_model, name), job).judge(test.frame).alert
            yield alert[test.benign].sum(), test.benign.sum(), alert[test.attack].mean()


def main(seeds):
    print("| table | detector | asked | mean rate | exceeded | clearly | attacks caught |")
    print("| --- " * 7 + "|")
    for table, name in TABLES.items():
        if not (path := data_file(name)):
            continue
        request = Request(
            Settings.of(quick=True, changes={"fit_rows": 30_000}),
            [(None, one) for one in DETECTORS],
        )
        plan = prepare(hedgerow.read_flows(path), request).plan
        found = np.array([list(outcomes(plan, seed)) for seed in range(seeds)])
        cases = [(rate, detector) for rate in RATES for detector in DETECTORS]
        for (rate, detector), runs in zip(cases, found.transpose(1, 2, 0), strict=True):
            alarms, benign, caught = runs
            exceeded, clearly = alarms > rate * benign, binom.sf(alarms - 1, benign, rate) < 0.05
            print(
                f"| {table} | `{detector}` | {rate:g} | {(alarms / benign).mean():.5f} | "
                f"{exceeded.sum()} of {seeds} | {clearly.sum()} | {caught.mean():.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
