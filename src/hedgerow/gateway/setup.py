"""The model and the allow-list, as the operator's decisions amend them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hedgerow.core.errors import InputError
from hedgerow.detectors.novelty.inventory import inventory
from hedgerow.detectors.novelty.model import NoveltyModel
from hedgerow.detectors.registry import load_model
from hedgerow.flows.addresses import Networks, local_networks
from hedgerow.gateway.allow import AllowFile, AllowList, read_allow_file
from hedgerow.gateway.state import StateFile
from hedgerow.model.contract import Model


def load_novelty(path: Path) -> NoveltyModel:
    if not isinstance(model := load_model(path), NoveltyModel):
        raise InputError(f"{path.name} is a {model.detector} model; only novelty learns devices.")
    return model


def describe_devices(model: Model) -> list[dict[str, Any]]:
    summaries = inventory(model) if isinstance(model, NoveltyModel) else []
    return [one.model_dump(mode="json") for one in summaries]


def reviewed(model: NoveltyModel, reviews: Mapping[str, bool]) -> NoveltyModel:
    approved = {flag for flag, is_approved in reviews.items() if is_approved}
    return model.reviewed(approved, reviews.keys() - approved) if reviews else model


@dataclass(frozen=True)
class Setup:
    """What the files say."""

    trained: Model
    local: Networks
    file: AllowFile

    @classmethod
    def load(cls, model_path: Path, allow: Path | None, local_net: Sequence[str]) -> Self:
        model = load_model(model_path)
        if model.local_networks and local_net:
            raise InputError(
                f"A {model.detector} model keeps its own --local-net; "
                "give that to `hedgerow train`."
            )
        # Load the kernels now, rather than while the first incident waits.
        typical = model.typical_flows().head(1)
        model.judge(typical).explain(np.arange(typical.height))
        file = read_allow_file(allow, model.classes.names[model.classes.benign :])
        return cls(model, model.local_networks or local_networks(local_net), file)

    def reviewed(self, reviews: Mapping[str, bool]) -> Model:
        model = self.trained
        return reviewed(model, reviews) if isinstance(model, NoveltyModel) else model

    def allow_list(self, state: StateFile) -> AllowList:
        return AllowList(self.file, state.decisions)

    def share(self, state: StateFile) -> None:
        """Copies into the state file what other commands need."""
        with state.db.transaction():
            state.db.set_fact(
                "allow_file", self.file.model_dump(mode="json", exclude_defaults=True)
            )
            state.db.set_fact("names", self.file.names)
            state.devices.describe(describe_devices(self.trained))
