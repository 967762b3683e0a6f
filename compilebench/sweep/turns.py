"""How the two sweeps of `ab` take turns. Each asks the command that started it before it starts a worker."""

import contextlib
import json
import math
import socket
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TextIO

FEWEST_REPEATS = 12  # of all the cases' compiles together


class Turn(NamedTuple):
    """Turns are granted in this order."""

    case: str
    repeat: int  # counted from 1, and 0 for an attempt at a verdict
    attempt: int


class Turns:
    """One sweep's end."""

    def __init__(self, descriptor: int) -> None:
        channel = socket.socket(fileno=descriptor)
        channel.set_inheritable(False)
        self._channel = channel.makefile("rw")
        self.pairing = self._channel.readline().strip()
        self._made: Counter[tuple[str, bool]] = Counter()

    def repeats(self, cases: int) -> int:
        return math.ceil(FEWEST_REPEATS / max(cases, 1))

    def wait(self, case_id: str, is_repeat: bool) -> None:
        """This also ends the last turn."""
        self._made[case_id, is_repeat] += 1
        turn = Turn(case_id, self._made[case_id, True], self._made[case_id, False] * (not is_repeat))
        print(json.dumps(turn), file=self._channel, flush=True)
        if not self._channel.readline():  # `ab` itself has ended
            raise KeyboardInterrupt


def grant(channels: Sequence[TextIO], pairing: str, on_end: Callable[[TextIO], None]) -> None:
    """Until both sweeps have ended. Neither goes first every time, and two repeats go together."""
    running, waiting, ties, answer = list(channels), dict[TextIO, Turn](), 0, pairing
    while running:
        for side in running:
            with contextlib.suppress(ConnectionError):
                print(answer, file=side, flush=True)
        for side in running:
            if turn := _next_turn(side):
                waiting[side] = turn
            else:
                on_end(side)
        first, answer = min(waiting.values(), default=None), ""
        running = [side for side in channels if side in waiting and waiting[side] == first]
        if running[1:] and not waiting[running[0]].repeat:
            running, ties = [running[ties % 2]], ties + 1
        for side in running:
            del waiting[side]


def _next_turn(channel: TextIO) -> Turn | None:
    with contextlib.suppress(ConnectionError):
        return Turn(*json.loads(line)) if (line := channel.readline()) else None
    return None
