"""Enforce ``Token.per_minute`` across web processes.

The count is in the token's row. A process reserves requests from it in blocks, so that most
requests write nothing. The limit is never exceeded; with several processes, a token may be refused
while each of the others still holds part of a block.
"""

import threading
import time
from dataclasses import dataclass, field

from django.db import transaction

from webapp.api.models import Token

#: A block is this fraction of ``Token.per_minute``, and at least one request.
BLOCK_FRACTION = 0.02


@dataclass
class _Reservation:
    """The requests of one token that this process may still serve in ``minute``."""

    minute: int = 0
    request_count: int = 0
    is_exhausted: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


_reservations: dict[str, _Reservation] = {}


def count_request(token: Token) -> int:
    """Count one request, and return the seconds to wait: 0 if ``token.per_minute`` allows it."""
    reservation = _reservations.setdefault(token.digest, _Reservation())
    with reservation.lock:
        minute, second = divmod(int(time.time()), 60)
        if minute != reservation.minute:
            reservation.minute, reservation.request_count = minute, 0
            reservation.is_exhausted = False
        if not (reservation.request_count or reservation.is_exhausted):
            reservation.request_count = _reserve_requests(token, minute)
            reservation.is_exhausted = not reservation.request_count
        if reservation.is_exhausted:
            return 60 - second
        reservation.request_count -= 1
        return 0


@transaction.atomic
def _reserve_requests(token: Token, minute: int) -> int:
    """Reserve a block of the requests of ``minute``, and return its size: 0 if none is left."""
    row = Token.objects.filter(pk=token.pk)
    counter = row.select_for_update(no_key=True).values_list("rate_minute", "reserved_count")
    rate_minute, reserved_count = counter.get()
    # A process whose clock is slightly behind must not reset the count of the next minute.
    if rate_minute not in (minute, minute + 1):
        rate_minute, reserved_count = minute, 0
    block_size = max(1, int(BLOCK_FRACTION * token.per_minute))
    block_size = max(0, min(block_size, token.per_minute - reserved_count))
    row.update(rate_minute=rate_minute, reserved_count=reserved_count + block_size)
    return block_size
