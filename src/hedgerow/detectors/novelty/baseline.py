"""What was normal in training, as the model file holds it.

A model of format 1 or 2 lacks the fields that have defaults. Its `seconds` is 0, which turns off
the checks that need them.
"""

from typing import Annotated, Literal

from pydantic import Field

from hedgerow.core.validation import StrictModel

MAX_DEVICES = 20_000
MAX_HABITS = 500_000
HABIT = ["device_id", "serves", "habit"]
HabitKey = tuple[str, bool, str]  # the values of those columns

Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Context = Literal["names", "questions", "hardware addresses", "host names", "modbus", "mqtt"]
Doubt = Literal["beacon", "scan", "exposed", "abused", "failing", "odd"]


class Command(StrictModel):
    """A Modbus function that was sent to one server, and a range of its registers."""

    peer: str
    function: Count
    first: Count
    last: Count


class Habit(StrictModel):
    """One service that a device uses, or serves to the outside."""

    habit: str
    serves: bool
    flows: Count
    failures: Count
    sent: Amount  # the most in one flow, as are the next two
    received: Amount
    duration: Amount
    networks: list[str]  # its steady peers: local devices, and outside networks
    rotates_local: bool
    rotates_outside: bool
    domains: list[str] = Field(default=[])
    visited: list[str] = Field(default=[])  # the latest of the peers that rotate
    unnamed: list[str] = Field(default=[])  # outside networks that it never met by name
    looks_up: bool = False  # any lasting new peer of its was found by name
    peaks: dict[str, Amount] = Field(default={})  # the most in an hour or a day, by measure
    commands: list[Command] = Field(default=[])
    topics: list[str] = Field(default=[])  # such as "publish farm/soil/+"


class Flag(StrictModel):
    """Something that training took to be normal, but that may be an infection."""

    id: str
    reason: Doubt
    service: str | None  # a habit; None for the device as a whole
    serves: bool
    peer: str | None  # a domain or a network; None for the habit as a whole
    text: str
    rejected: bool = False  # by the operator, so that it alerts


class Device(StrictModel):
    flows: Count
    outbound: tuple[Count, Count, Count]  # the most flows, peers and failures in a minute
    inbound: tuple[Count, Count, Count]
    habits: list[Habit]
    address: str | None = None  # its latest, if it is known by its hardware address
    host_name: str | None = None
    general_purpose: bool = False  # a phone or a laptop, which never stops meeting new names
    domains: list[str] = Field(default=[])  # met, or only asked for
    peaks: dict[str, Amount] = Field(default={})
    busiest_hour: tuple[Amount, Amount, Amount] = (0, 0, 0)  # flows, bytes sent and received
    longest_gap: Amount | None = None  # None if it is not heard regularly
    make: Count | None = None  # shared by devices that seem to be of one model
    flags: list[Flag] = Field(default=[])

    @property
    def is_suspect(self) -> bool:
        """Whether a flag is on the device as a whole."""
        return any(flag.service is None for flag in self.flags)

    def is_flagged(self, habit: Habit, peer: str | None = None) -> bool:
        """With no `peer`, whether any part of the habit is."""
        return self.is_suspect or any(
            (flag.service, flag.serves) == (habit.habit, habit.serves)
            and (peer is None or flag.peer in (None, peer))
            for flag in self.flags
        )


class Baseline(StrictModel):
    devices: Annotated[dict[str, Device], Field(min_length=1, max_length=MAX_DEVICES)]  # by id
    seconds: Amount = 0  # for which the sensor was listening
    outage: Amount = 0  # a longer time with no flow at all is the sensor's fault
    context: list[Context] = Field(default=[])  # what training showed beside flows
    routers: list[str] = Field(default=[])  # hardware addresses that stand for many hosts
    leases: dict[str, str] = Field(default={})  # each address's latest hardware address
