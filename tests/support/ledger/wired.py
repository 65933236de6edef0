"""Stages on a desk."""

from sweepery.tasks.base.blobs import PIECE_BYTES


class _Sink:
    def __init__(self, desk, batch):
        self._desk, self._batch = desk, batch

    def put(self, parts):
        name, data = self._desk.new_id("wiring"), b"".join(parts)
        for number, at in enumerate(range(0, len(data), PIECE_BYTES), 1):
            self._desk.run("blob", data[at : at + PIECE_BYTES], batch=self._batch, name=name, piece=number)
        self._desk.run("blob", batch=self._batch, name=name, pieces=number)
        return name


def wire(desk, batch, upstream, wiring, **settings):
    """Submit a stage with one reference."""
    reference = wiring.store(_Sink(desk, batch), "x", "table" if wiring.groups else "result", upstream, [])
    return desk.submit(batch, len(wiring.sources), references=[reference], **settings)
