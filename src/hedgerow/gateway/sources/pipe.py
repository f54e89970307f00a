"""Standard input or a named pipe: neither can be read again after a restart."""

import os
import select
import time

from hedgerow.gateway.sources.feed import CHUNK_BYTES, Feed, Source
from hedgerow.readers.batch import Batch

_GATHER_SECONDS = 0.05  # a pipe gives 64 kB at a time, which is too little to judge efficiently


class Pipe(Source):
    def __init__(self, descriptor: int, feed: Feed) -> None:
        self._descriptor, self._feed = descriptor, feed

    def take_malformed(self) -> int:
        return self._feed.take_malformed()

    def read(self) -> list[Batch] | None:
        chunk, until = bytearray(), time.monotonic() + _GATHER_SECONDS
        while len(chunk) < self._feed.read_size and (left := until - time.monotonic()) > 0:
            if select.select([self._descriptor], [], [], left)[0]:
                if not (more := os.read(self._descriptor, CHUNK_BYTES)):
                    self.ended = True
                    return self._feed.take(bytes(chunk)) + self._feed.finish()
                chunk += more
        return self._feed.take(bytes(chunk)) if chunk else None
