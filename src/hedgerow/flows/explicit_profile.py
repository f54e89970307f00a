"""A table's decisions as a profile that needs no guessing."""

from hedgerow.flows.census import Census
from hedgerow.flows.dataset import Flows
from hedgerow.flows.policies import own_policies
from hedgerow.flows.profile import Profile


def explicit_profile(flows: Flows, census: Census | None) -> Profile:
    columns, profile = flows.columns, flows.profile
    used = [column for column in columns if column.role == "feature"]
    labels = {census.labelling.column: list(census.labelling.benign_values)} if census else {}
    classes = [census.labelling.class_column] if census else []
    ignored = [
        c for c in columns if c.role in ("ignored", "label") and c.name not in (*labels, *classes)
    ]
    return profile.model_copy(
        update={
            "name": "custom" if profile.name == "inferred" else profile.name,
            "recognise": [],
            "policies": own_policies(profile),
            "labels": labels,
            "classes": [name for name in classes if name not in labels],
            "numbers": [column.name for column in used if column.kind == "number"],
            "categories": [column.name for column in used if column.kind == "category"],
            "ignore": {column.name: column.reason for column in ignored},
        }
    )
