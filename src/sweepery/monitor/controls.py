"""Flower's control routes, answered in the words of the worker or the ledger.

Flower's own say "done" without asking, and refuse a task that the monitor has not imported.
"""

import contextlib
from typing import Any

from celery import states
from tornado import web

from sweepery.monitor.flower_internals import FlowerControl, Route
from sweepery.tasks.celery.control import LEDGER, NO_REVOKING, Answer, could_be_stack
from sweepery.tasks.errors import InputError, ServerError


def routes() -> list[Route]:
    commands = {
        "worker/shutdown": "shutdown",
        "worker/pool/restart": "pool_restart",
        "worker/pool/grow": "pool_grow",
        "worker/pool/shrink": "pool_shrink",
        "worker/pool/autoscale": "autoscale",
        "worker/queue/add-consumer": "add_consumer",
        "worker/queue/cancel-consumer": "cancel_consumer",
        "task/timeout": "time_limit",
        "task/rate-limit": "rate_limit",
    }
    found: list[Route] = [(f"/api/{path}/(.+)", _Command, {"command": name}) for path, name in commands.items()]
    return [*found, ("/api/task/revoke/(.+)", _Revoke, {})]


class _Control(FlowerControl):
    async def broadcast(self, command: str, arguments: dict[str, object], **how: Any) -> dict[str, Answer]:
        """The answers, by who gave them."""
        try:
            replies = await self.send_command(command, arguments, **how)
        except InputError as error:
            raise web.HTTPError(403, "%s", error) from None
        except ServerError as error:
            raise web.HTTPError(503, "%s", error) from None
        return {name: answer for reply in replies or () for name, answer in reply.items()}


class _Command(_Control):
    """The path ends with the worker's name, or for a limit with the task's."""

    def initialize(self, command: str) -> None:
        self._command = command

    async def post(self, name: str) -> None:
        self.require_control()
        is_limit = self._command.endswith("_limit")
        worker = self.given("workername", str) if is_limit else name
        self.require_worker(worker)
        arguments = self._arguments() | ({"task_name": name} if is_limit else {})
        answer = (await self.broadcast(self._command, arguments, destination=[worker], reply=True)).get(worker)
        if not answer:
            raise web.HTTPError(504, "%s has not answered. It may have ended, or may still obey.", worker)
        if "ok" not in answer:
            raise web.HTTPError(403, "%s", answer.get("error"))
        if self._command != "shutdown":
            with contextlib.suppress(Exception):  # the command has been obeyed all the same
                await self.inspect_again(worker)
        self.write({"message": answer["ok"]})

    def _arguments(self) -> dict[str, object]:
        match self._command:
            case "pool_grow" | "pool_shrink":
                return {"n": self.given("n", int, default=1)}
            case "autoscale":
                return {"min": self.given("min", int), "max": self.given("max", int)}
            case "add_consumer" | "cancel_consumer":
                return {"queue": self.given("queue", str)}
            case "time_limit":
                return {
                    "soft": self.given("soft", float, default=None),
                    "hard": self.given("hard", float, default=None),
                }
            case "rate_limit":
                return {"rate_limit": self.given("ratelimit", str)}
        return {}


class _Revoke(_Control):
    async def post(self, task_id: str) -> None:
        self.require_control()
        name, state = self.last_heard_of(task_id)
        if name in ("sweepery.shard", "sweepery.collate"):
            raise web.HTTPError(403, NO_REVOKING)
        if could_be_stack(task_id) and state in states.READY_STATES:
            raise web.HTTPError(409, "This task has ended already. A batch's page can cancel its points.")
        arguments = {
            "task_id": task_id,
            "terminate": self.given("terminate", bool, default=False),
            "signal": self.given("signal", str, default="SIGTERM"),
        }
        heard: list[dict[str, Answer]] = []  # only the ledger's answer: the workers' need not be waited for
        await self.broadcast("revoke", arguments, callback=heard.append)
        self.write({"message": heard[0][LEDGER]["ok"] if heard else f"Revoked '{task_id}'"})
