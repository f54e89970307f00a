"""Flows from a packet capture or a network interface, in the portable columns."""

import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.readers.batch import Batch, Origin
from hedgerow.readers.lines import read_log
from hedgerow.readers.streams import BLOCK_BYTES, InputFile, line_blocks
from hedgerow.readers.zeek import ZeekText

_PCAP = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d")  # microseconds, nanoseconds
_PCAPNG = b"\x0a\x0d\x0d\x0a"
_MAGIC = (*_PCAP, *(magic[::-1] for magic in _PCAP), _PCAPNG)
_MAX_RECORD_BYTES = 16 * 2**20


def is_capture(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def meter_parser(name: str) -> ZeekText:
    parser = ZeekText(Origin(name))
    parser.origin.format = "packets"
    return parser


@contextmanager
def metering(source: str, name: str, interim_seconds: int | None = None) -> Iterator[IO[bytes]]:
    """The meter's records as a stream. If the meter failed, leaving the block says why."""
    if not find_spec("nfstream"):
        raise InputError(f"Reading packets from {name} needs Hedgerow's extra 'capture'.")
    program = [sys.executable, "-P", str(Path(__file__).with_name("meter.py")), source]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            program + ([str(interim_seconds)] if interim_seconds else []),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as meter,
    ):
        assert meter.stdout
        try:
            yield meter.stdout
            has_ended = select.select([meter.stdout], [], [], 0)[0] and not meter.stdout.read(1)
            if has_ended and meter.wait():
                errors.seek(0)
                cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise InputError(
                    f"Cannot read packets from {name}: "
                    f"{cause.removeprefix('ValueError: ').rstrip('.') or 'the meter stopped'}."
                )
        finally:
            if meter.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(meter.pid, signal.SIGKILL)


def _check_whole(path: Path, name: str) -> None:
    """NFStream stops at a bad record without a word, so follow the records' lengths to the end."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        head = stream.read(12)
        blocks = head.startswith(_PCAPNG)
        is_big = head[8:] == b"\x1a\x2b\x3c\x4d" if blocks else head.startswith(_PCAP)
        at, length_at, header = (0, 4, 0) if blocks else (24, 8, 16)
        while at + length_at + 4 <= size:
            stream.seek(at + length_at)
            length = header + int.from_bytes(stream.read(4), "big" if is_big else "little")
            if not 12 <= length <= _MAX_RECORD_BYTES:
                raise InputError(f"{name} is damaged at byte {at:,}; mend it with pcapfix.")
            at += length
    if at != size and size > 24:
        log.warning(f"{name} ends in the middle of a packet; the whole ones were read.")


def _metered(path: str, name: str) -> Iterator[bytes]:
    with metering(path, name) as records:
        block = bytearray()
        while chunk := records.read(BLOCK_BYTES):
            block += chunk
            if len(block) >= BLOCK_BYTES // 8:
                yield bytes(block)
                block.clear()
    yield bytes(block)


def read_capture(file: InputFile, content: Iterator[bytes]) -> Iterator[Batch]:
    with file.on_disk(content, ".pcap") as path:
        _check_whole(path, file.name)
        blocks = line_blocks(_metered(str(path.absolute()), file.name), file.name)
        yield from read_log(meter_parser(file.name), blocks)
