"""What to call each device."""

from collections.abc import Mapping, Sequence
from typing import Any

from hedgerow.gateway.entries import Entry
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.devices import DeviceRow
from hedgerow.gateway.words import terms
from hedgerow.incidents.alerts import MANY, NOBODY

_NOBODY = {MANY: "Many devices", NOBODY: "The network"}


class DeviceNames:
    def __init__(self, state: StateFile, summaries: Sequence[Mapping[str, Any]] = ()) -> None:
        """`summaries` are a model's, if it may not be the one that `watch` has."""
        self.devices = state.devices.all() | {
            one["id"]: DeviceRow(one["id"], one["address"], one["host_name"], None, True)
            for one in summaries
        }
        self._names: dict[str, str] = state.db.fact("names", {}) | state.decisions.names()

    def given_name(self, device_id: str, address: str | None = None) -> str | None:
        """The operator's. A name for an address does not pass to a stranger who inherits it."""
        if device := self.devices.get(device_id):
            address = device.address if device.is_known else None
        return self._names.get(device_id) or self._names.get(address or "")

    def name(self, device_id: str, address: str | None = None, host_name: str | None = None) -> str:
        """Also of a peer. Any device can claim any host name, so its address is shown with it."""
        if given := self.given_name(device_id, address) or _NOBODY.get(device_id):
            return given
        if device := self.devices.get(device_id):
            address, host_name = address or device.address, host_name or device.host_name
        return (
            f"{host_name} ({address})" if host_name else address or device_id.replace(".0/24", ".x")
        )

    def several(self, peers: Sequence[str], count: int = 0, most: int = 3) -> str:
        return terms.joined(list(map(self.name, peers[:most])), max(count, len(peers)), most)

    def subject(self, entry: Entry) -> str:
        return self.name(entry.device_id, entry.address, entry.host_name)
