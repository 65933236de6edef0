"""The JSON API under `/api/sweepery/`. `docs/monitor.md` describes each reply."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from sweepery.monitor import batches, charts, curves, downloads, failures, points, studies, trials
from sweepery.monitor.flower_internals import Route
from sweepery.monitor.handlers import ApiHandler, Context, NotFoundError
from sweepery.monitor.parts import OutdatedError
from sweepery.monitor.table import Match, Table
from sweepery.monitor.values import as_json, as_text
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.errors import InputError, ServerError
from sweepery.tasks.tables.query import Query

MOST_ROWS = 10_000
_MOST_READINGS = 5
_TOPICS: dict[str, Callable[[StoredPoint], object]] = {
    "curves": curves.of_point,
    "links": studies.links,
    "doubts": points.doubts,
}


class Batches(ApiHandler):
    async def get(self) -> None:
        self.answer(await self.quickly(lambda: batches.overview(self.client, self.context.pilots)))


class OneBatch(ApiHandler):
    async def get(self, name: str) -> None:
        self.answer(await self.quickly(lambda: batches.details(self.batch(name), self.context.pilots)))


class Progress(ApiHandler):
    async def get(self, name: str) -> None:
        self.answer(await self.quickly(lambda: batches.progress(self.batch(name))))


class Failures(ApiHandler):
    async def get(self, name: str) -> None:
        batch = await self.quickly(lambda: self.batch(name))
        self.answer(await self.slowly(lambda: failures.grouped(batch)))


class AllPilots(ApiHandler):
    async def get(self) -> None:
        self.answer(await self.quickly(self.context.pilots.overview))


class Doubts(ApiHandler):
    async def get(self, name: str) -> None:
        batch = await self.quickly(lambda: self.batch(name))
        self.answer(await self.slowly(lambda: batches.doubts(batch)))


class Study(ApiHandler):
    async def get(self, name: str) -> None:
        batch = await self.quickly(lambda: self.batch(name))
        self.answer(await self.slowly(lambda: studies.study(batch.stored)))


class Change(ApiHandler):
    ARGUMENTS = ("where", "shown")

    async def post(self, name: str, action: str) -> None:
        batch, where, token = await self.quickly(lambda: self.batch(name)), self.text("where"), self.text("shown")
        if token is None:
            self.answer(await self.slowly(lambda: batches.change(batch, action, where)))
        elif where is None:
            indices = self.context.shown.points(batch.stored.id, token)
            self.answer(await self.slowly(lambda: batches.change_points(batch, action, indices)))
        else:
            raise InputError("Give where or shown, not both.")


class FromTable(ApiHandler):
    def needed(self, name: str) -> str:
        if not (value := self.text(name)):
            raise InputError(f"This needs the argument {name}: the name of a column.")
        return value

    async def answer_from(self, name: str, work: Callable[[StoredBatch, Table, Match], dict[str, object]]) -> None:
        """Answer with what `work` makes of the batch, its table and the rows that match `where`."""
        batch = (await self.quickly(lambda: self.batch(name))).stored
        seconds = math.inf if self.text("wait") is None else self.number("wait", 0, 10**9) / 1000

        def run() -> dict[str, object]:
            for _ in range(_MOST_READINGS):
                table = self.context.tables.get(batch.header, seconds)
                with contextlib.suppress(OutdatedError):
                    return work(batch, table, table.matching(self.text("where"))) | table.coverage
            raise ServerError(f"The rows of {name} change faster than they can be read. Ask again.")

        self.answer(await self.slowly(run))


class Rows(FromTable):
    ARGUMENTS = ("where", "sort", "offset", "limit", "text", "wait")

    async def get(self, name: str) -> None:
        offset, limit = self.number("offset", 0, 10**18), self.number("limit", 100, MOST_ROWS)
        show = _cell_text if self.number("text", 0, 1) else as_json

        def work(batch: StoredBatch, table: Table, match: Match) -> dict[str, object]:
            window = table.window(match.rows, table.order(self.text("sort"), match.rows), offset, limit)
            columns = [map(show, window[column].tolist()) for column in table.roles]
            shown = None
            if match.is_sure and len(indices := table.points(match.rows)):
                shown = {"token": self.context.shown.keep(batch.id, indices), "points": len(indices)}
            return {
                "columns": table.describe(),
                "rows": [dict(zip(table.roles, cells, strict=True)) for cells in zip(*columns, strict=True)],
                "matched": table.length if match.rows is None else len(match.rows),
                "shown": shown,
            }

        await self.answer_from(name, work)


def _cell_text(cell: Any) -> str | None:
    return None if cell is None else as_text(cell)


class Map(FromTable):
    ARGUMENTS = ("x", "y", "colour", "where", "wait")

    async def get(self, name: str) -> None:
        choice = self.needed("x"), self.text("y") or None, self.text("colour") or "_state"
        await self.answer_from(name, lambda _, table, match: charts.parameter_map(table, match.rows, *choice))


class Plot(FromTable):
    ARGUMENTS = ("x", "y", "by", "where", "wait")

    async def get(self, name: str) -> None:
        choice = self.needed("x"), self.needed("y"), self.text("by") or None
        await self.answer_from(name, lambda _, table, match: charts.plot(table, match.rows, *choice))


class Trials(FromTable):
    ARGUMENTS = ("objective", "where", "wait")

    async def get(self, name: str) -> None:
        chosen = self.text("objective") or None
        await self.answer_from(name, lambda batch, table, match: trials.overview(batch, table, match.rows, chosen))


class Curves(FromTable):
    ARGUMENTS = ("y", "where", "wait")

    async def get(self, name: str) -> None:
        y = self.needed("y")
        await self.answer_from(name, lambda batch, table, match: curves.of_batch(batch, table, match.rows, y))


class Download(ApiHandler):
    ARGUMENTS = ("where", "sort")

    async def get(self, name: str, format: str) -> None:
        query = Query(where=self.text("where") or None, sort=self.text("sort") or None)
        batch = await self.quickly(lambda: self.batch(name))
        file = await self.slowly(lambda: downloads.open_table(batch, format, query))
        await self.send_file(file, f"{batch.name}.{format}", downloads.TYPES[format])


class OnePoint(ApiHandler):
    ARGUMENTS = ("text",)

    async def get(self, name: str, index: str) -> None:
        batch, text = await self.quickly(lambda: self.batch(name)), bool(self.number("text", 0, 1))
        self.answer(await self.quickly(lambda: points.details(batch, points.find(batch, index), text=text)))


class PointChange(ApiHandler):
    async def post(self, name: str, index: str, action: str) -> None:
        batch = await self.quickly(lambda: self.batch(name))
        view = points.alone(batch, points.find(batch, index))
        self.answer(await self.slowly(lambda: batches.change(view, action, None)))


class Log(ApiHandler):
    async def get(self, name: str, index: str) -> None:
        self.answer(await self.quickly(lambda: points.log(points.find(self.batch(name), index))))


class AboutPoint(ApiHandler):
    async def get(self, name: str, index: str, topic: str) -> None:
        point = await self.quickly(lambda: points.find(self.batch(name), index))
        self.answer(await self.slowly(lambda: _TOPICS[topic](point)))


class Files(ApiHandler):
    ARGUMENTS = ("version",)  # it only gives a picture that has changed a new address

    async def get(self, name: str, index: str, path: str | None) -> None:
        point = await self.quickly(lambda: points.find(self.batch(name), index))
        if path:
            file = await self.slowly(lambda: points.open_file(point, path))
            await self.send_file(file, path.rpartition("/")[2], points.picture_type(path) or "application/octet-stream")
        else:
            self.answer(await self.slowly(lambda: points.files(point)))


class Unknown(ApiHandler):
    def prepare(self) -> None:
        raise NotFoundError(f"The API has no {self.request.path}. Its list of batches is /api/sweepery/batches.")


def routes(context: Context) -> list[Route]:
    batch = "batches/([^/]+)"
    point = f"{batch}/points/([0-9]+)"
    handlers: dict[str, type[ApiHandler]] = {
        "batches/?": Batches,
        batch: OneBatch,
        f"{batch}/progress": Progress,
        f"{batch}/failures": Failures,
        f"{batch}/table": Rows,
        rf"{batch}/table\.({'|'.join(downloads.TYPES)})": Download,
        f"{batch}/map": Map,
        f"{batch}/plot": Plot,
        f"{batch}/trials": Trials,
        f"{batch}/curves": Curves,
        f"{batch}/study": Study,
        f"{batch}/doubts": Doubts,
        f"{batch}/(retry|cancel)": Change,
        point: OnePoint,
        f"{point}/log": Log,
        f"{point}/({'|'.join(_TOPICS)})": AboutPoint,
        f"{point}/files(?:/(.*))?": Files,
        f"{point}/(retry|cancel)": PointChange,
        "pilots": AllPilots,
        ".*": Unknown,
    }
    return [(f"/api/sweepery/{path}", handler, {"context": context}) for path, handler in handlers.items()]
