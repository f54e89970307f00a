"""What `watch` stores so that it can go on after a restart."""

from pydantic import Field, JsonValue

from hedgerow.core.validation import StrictModel
from hedgerow.gateway.drift import Drift
from hedgerow.incidents.grouping import SavedIncidents


class Checkpoint(StrictModel):
    position: dict[str, JsonValue] = Field(default_factory=dict)  # each source validates its own
    incidents: SavedIncidents = Field(default_factory=SavedIncidents)
    memory: JsonValue = None  # the model's state
    drift: Drift = Field(default_factory=Drift)
