"""Tables on the gateway: false incidents, planted scenes, and each device."""

from collections.abc import Iterator

from hedgerow.auditing.stages.gateway import GatewayDetails
from hedgerow.core.quantities import number, percent, span
from hedgerow.report.cells import Cell, Number, Table, whole
from hedgerow.report.view import View


def gateway_tables(view: View) -> Iterator[Table]:
    found = view.each(GatewayDetails)
    whose = {name: f" ({name})" if len(found) > 1 else "" for name in found}
    totals: list[list[Cell]] = [
        [
            name,
            Number(details.device_days, number),
            Number(sum(details.false_incidents.values()), whole),
            view.number(name, "gateway", "false_incidents_per_device_day"),
            ", ".join(f"{kind} {count:,}" for kind, count in details.false_incidents.items()),
        ]
        for name, details in found.items()
    ]
    yield Table(
        "gateway-incidents",
        "False incidents",
        "What watch reports for the held-out benign traffic, with nothing planted.",
        ["Detector", "Device-days", "Incidents", "Per device-day", "Kinds"],
        totals,
    )
    scenes: list[list[Cell]] = [
        [
            one.scene + whose[name],
            Number(one.intensity, number),
            Number(one.planted, whole),
            Number(one.found / one.planted, percent),
            Number(one.median_seconds, span),
            Number(one.longest_seconds, span),
            ", ".join(one.kinds),
        ]
        for name, details in found.items()
        for one in details.scenes
    ]
    yield Table(
        "gateway-scenes",
        "Planted attacks",
        "Intensity multiplies a scene's pace, or the length of a silence. Times run from the "
        "scene's start to its first incident.",
        ["Scene", "Intensity", "Planted", "Found", "Median time", "Longest time", "Reported as"],
        scenes,
    )
    devices: list[list[Cell]] = [
        [
            f"Device {one.number}{whose[name]}",
            "a phone or a computer" if one.general_purpose else one.service,
            Number(one.false_incidents, whole),
            "no limit"
            if one.unnoticed_bytes is None
            else Number(one.unnoticed_bytes / 1e6, number),
            ", ".join(one.missed),
        ]
        for name, details in found.items()
        for one in details.devices
    ]
    yield Table(
        "gateway-devices",
        "Each device",
        "The megabytes are the most that the device could add, in a day, to its busiest outside "
        "service with no incident. Devices are numbered in the model's order, so that this report "
        "holds no address.",
        ["Device", "Mostly", "False incidents", "MB a day unnoticed", "Missed at intensity 1"],
        devices,
    )
