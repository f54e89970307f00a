"""What an update adds to a baseline, for the operator to read before it is saved."""

from collections.abc import Callable, Iterator

from hedgerow.detectors.novelty.baseline import Baseline, Device, Habit
from hedgerow.detectors.novelty.checks import LEAKS
from hedgerow.detectors.novelty.commands import command_text
from hedgerow.detectors.novelty.listing import takes_any_outside_peer, usual_peers

_NOTABLE_RISE = 1.5
_LISTED_PEERS = 10

Naming = Callable[[str], str]  # from a device's id, or a peer, to what the operator calls it


def _habit_additions(
    old: Habit | None, new: Habit, is_general: bool, name: Naming
) -> Iterator[str]:
    what = f"{'serves' if new.serves else 'uses'} {new.habit}"
    peers = [
        one
        for one in usual_peers(new)
        if not old or one not in (*old.domains, *old.networks, *old.visited)
    ]
    if not old or (peers and not is_general):
        shown, more = ", ".join(map(name, peers[:_LISTED_PEERS])), len(peers[_LISTED_PEERS:])
        yield what + f" with {shown}" * bool(shown) + f" and {more} more" * bool(more)
    if old and not is_general and takes_any_outside_peer(new) > takes_any_outside_peer(old):
        yield f"{what} with changing outside peers"
    for one in new.commands:
        if not old or one not in old.commands:
            yield f"sends '{command_text(one.function, one.first, one.last)}' to {name(one.peer)}"
    yield from (f"may {one}" for one in new.topics if not old or one not in old.topics)
    most = new.peaks.get("day_sent", 0)
    before, (factor, floor) = old.peaks.get("day_sent", most) if old else most, LEAKS["day"]
    if factor * most > _NOTABLE_RISE * max(factor * before, floor):  # the limit for a leak
        yield f"sends up to {most:,.0f} bytes a day over {new.habit}, not {before:,.0f}"


def _device_additions(before: Device | None, device: Device, name: Naming) -> Iterator[str]:
    if not before:
        yield "is a new device"
    elif device.general_purpose > before.general_purpose:
        yield "is taken for a phone or a computer"
    habits = {(one.habit, one.serves): one for one in (before.habits if before else ())}
    for one in device.habits:
        old = habits.get((one.habit, one.serves))
        yield from _habit_additions(old, one, device.general_purpose, name)
    for flag in device.flags:
        if not before or flag not in before.flags:
            yield f" CHECK: {flag.text}"


def additions(old: Baseline, new: Baseline, name: Naming) -> Iterator[str]:
    for id_, device in new.devices.items():
        for text in _device_additions(old.devices.get(id_), device, name):
            yield f"{name(id_)} {text}"
