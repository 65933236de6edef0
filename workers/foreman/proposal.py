"""A lease on proposing a search's trials. It takes no slot: it works when one has come free, and sleeps otherwise."""

from functools import partial

from sweepery.tasks.ledger.leases import Claim
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman.held import HeldLease
from sweepery.workers.foreman.runners import RunnerDiedError
from sweepery.workers.foreman.shift import Shift


class Proposal(HeldLease):
    slots = 0

    def __init__(self, shift: Shift, claim: Claim) -> None:
        super().__init__(shift, claim, Booking(cores=1))

    def core_seconds(self, now: float) -> float:
        return 0

    def work(self) -> None:
        crash = self._propose()
        self.require_home()
        ledger = self.shift.ledger
        if crash and not self.shift.stop_reason and not crash.startswith(("ServerAwayError", "ServerError")):
            cause = f"its proposer failed on {self.shift.host}. {crash}"
            self.insist(partial(ledger.searches.crashed, self.token, cause))
        else:
            self.insist(partial(ledger.work.release, [self.token]))
        self.settled = True

    def _propose(self) -> str | None:
        """In a runner, to keep Optuna and the user's code out of the worker. Returns why it failed, if it did."""
        shift, message = self.shift, None
        runner = shift.runners.take("proposer", self.booking, shift.resources.environment(self.booking))
        self.active.add(runner)
        try:
            runner.output.begin(0)
            where = {"batch": self.batch, "root": shift.scratch and str(shift.scratch), "token": self.token}
            runner.send("sweepery.workers.runner.proposing:propose", where)
            while not message and not self.is_void and not shift.stop_reason:
                message = runner.receive(0.2)
        except RunnerDiedError as death:
            return f"Crash: {death}"
        finally:
            self.active.discard(runner)
            if message and message[1].get("value") and not self.is_void:
                shift.runners.keep(runner, ours=True)
            else:
                shift.runners.discard(runner)
        return str(message[1]["failure"]["error"]) if message and "failure" in message[1] else None
