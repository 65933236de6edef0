"""The ledger as a point's own process reads it: for what a stage draws on, and for a rank's blobs."""

import functools
import math
import time

from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint

_RETRY_SECONDS = 0.5


@functools.cache
def patient_ledger() -> Ledger:
    """Waits for as long as Redis is away, since a point must not fail of that.

    The foreman ends the process when its lease no longer counts.
    """
    ledger = Ledger(Endpoint(may_start=False), patience=math.inf)
    said = None
    while True:
        try:
            ledger.open()  # a ledger's patience begins only once it has reached its server
        except ServerError as error:
            if str(error) != said:
                say(f"This point waits for the server. {error}")
            said = str(error)
            time.sleep(_RETRY_SECONDS)
        else:
            return ledger
