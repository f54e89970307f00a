"""What each device is and normally does, for `hedgerow devices` and the web page."""

from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.baseline import Device, Flag, Habit
from hedgerow.detectors.novelty.commands import command_text
from hedgerow.detectors.novelty.listing import usual_peers
from hedgerow.detectors.novelty.model import NoveltyModel

_LISTED_TWINS = 50


class ServiceSummary(StrictModel):
    service: str
    serves: bool
    flows: int
    peers: list[str]  # domains, outside networks and the ids of local devices
    commands: list[str]
    topics: list[str]


class BusiestHour(StrictModel):
    flows: float
    sent: float
    received: float


class DeviceSummary(StrictModel):
    id: str
    address: str
    mac: str | None
    host_name: str | None
    general_purpose: bool
    twins: list[str]  # other devices that seem to be of its model
    flows: int
    longest_gap: float | None
    busiest_hour: BusiestHour
    services: list[ServiceSummary]
    flags: list[Flag]


def _service(habit: Habit) -> ServiceSummary:
    commands = (command_text(one.function, one.first, one.last) for one in habit.commands)
    return ServiceSummary(
        service=habit.habit,
        serves=habit.serves,
        flows=habit.flows,
        peers=usual_peers(habit),
        commands=list(dict.fromkeys(commands)),
        topics=habit.topics,
    )


def _summary(id_: str, device: Device, alike: list[str]) -> DeviceSummary:
    flows, sent, received = device.busiest_hour
    return DeviceSummary(
        id=id_,
        address=device.address or id_,
        mac=id_ if device.address else None,
        host_name=device.host_name,
        general_purpose=device.general_purpose,
        twins=[one for one in alike[: _LISTED_TWINS + 1] if one != id_],
        flows=device.flows,
        longest_gap=device.longest_gap,
        busiest_hour=BusiestHour(flows=flows, sent=sent, received=received),
        services=list(map(_service, device.habits)),
        flags=device.flags,
    )


def inventory(model: NoveltyModel) -> list[DeviceSummary]:
    devices = model.parameters.baseline.devices
    makes: dict[int | None, list[str]] = {}
    for id_, device in devices.items():
        if device.make is not None:
            makes.setdefault(device.make, []).append(id_)
    return [_summary(id_, one, makes.get(one.make, [])) for id_, one in devices.items()]
