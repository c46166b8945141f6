"""Flow control: a letter's first part leaves at once, and the rest as its receiver asks for them.

So the XMPP server holds at most `WINDOW` parts for one receiver, or one for each of its senders.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from fedreplay.agents.messages import Letter, count_parts, parts

WINDOW = 64  # 8 MiB; newer versions of Prosody buffer at most 32 MiB for a receiver
CREDIT = "credit"


@dataclass
class _Outgoing:
    id: str
    parts: Iterator[tuple[dict[str, str], str]]
    count: int
    sent: int = 0
    allowed: int = 1


class Outbox:
    """Each receiver's letters, in order."""

    def __init__(self, send: Callable[[str, dict[str, str], str], None]) -> None:
        self._send = send
        self._queues: dict[str, deque[_Outgoing]] = {}
        self._ids = itertools.count()

    def post(self, to: str, letter: Letter) -> None:
        outgoing = _Outgoing(str(next(self._ids)), parts(letter), count_parts(letter))
        self._queues.setdefault(to, deque()).append(outgoing)
        self._flush(to)

    def take_credit(self, to: str, metadata: Mapping[str, str]) -> None:
        """Send up to the part that the receiver names. If it names none, it wants no more."""
        if to not in self._queues or metadata.get("letter") != self._queues[to][0].id:
            return
        if (until := metadata.get("until", "")[:9]).isdecimal():
            self._queues[to][0].allowed = int(until)
        else:
            self._queues[to].popleft()
        self._flush(to)

    def withdraw(self, to: str) -> None:
        """Drop the letters that have not begun to leave."""
        if to in self._queues:
            self._queues[to] = deque([self._queues[to][0]])

    def forget(self, to: str) -> None:
        self._queues.pop(to, None)

    def _flush(self, to: str) -> None:
        queue = self._queues[to]
        while queue:
            letter = queue[0]
            while letter.sent < min(letter.allowed, letter.count):
                metadata, body = next(letter.parts)
                self._send(to, metadata | {"letter": letter.id}, body)
                letter.sent += 1
            if letter.sent < letter.count:
                return
            queue.popleft()
        del self._queues[to]


def credit(part: Mapping[str, str], until: int | None) -> dict[str, str]:
    """The metadata that asks for more of this part's letter, or with None for no more."""
    metadata = {"kind": CREDIT, "letter": part.get("letter", "")}
    return metadata if until is None else metadata | {"until": str(until)}
