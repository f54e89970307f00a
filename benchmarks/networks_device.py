"""Fitting each paper's network on the CPU and on a GPU, export and calibration included."""

import torch

import hedgerow
from benchmarks.harness import data_file, heading, row, skip
from hedgerow.auditing.plan import Request, prepare
from hedgerow.auditing.stages.metrics import decision_metrics
from hedgerow.auditing.trial import Trial
from hedgerow.detectors.settings import Settings


def fitted(flows, name, device, *, quick=False):
    """Seconds, and F1 on the distinct test flows."""
    settings = Settings.of(quick=quick, changes={"device": device})
    ready = prepare(flows, Request(settings, [(None, name)], seeds=[42]))
    trial = Trial(ready.plan, 42)
    trial.job.predicts_classes = False
    (model, findings), test = trial.fit(ready.candidates[0]), trial.split.test
    alert = model.judge(test.frame).alert
    return findings.details.seconds, decision_metrics(test.attack, alert)["f1"]


def main():
    heading("`--device auto` on a GPU")
    if not torch.cuda.is_available():
        skip("GPU", "PyTorch finds none")
    elif path := data_file("unsw-nb15/UNSW_NB15_testing-set.csv.gz"):
        flows = hedgerow.read_flows(path)
        for name in ("cnn", "scae-agru"):
            fitted(flows, name, "auto", quick=True)  # starts CUDA
            (slow, cpu_f1), (fast, gpu_f1) = (fitted(flows, name, one) for one in ("cpu", "auto"))
            job = f"{name}, {torch.cuda.get_device_name()}"
            row(job, "--device cpu", slow, fast, f"F1 {cpu_f1:.3f} and {gpu_f1:.3f}")


if __name__ == "__main__":
    main()
