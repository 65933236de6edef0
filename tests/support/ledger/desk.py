"""The ledger's Lua operations on a real Redis, with plain defaults, a clock that the test turns, and any page size."""

import contextlib

import msgpack
import redis

from support.servers import users_redis
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.ledger import unpack
from sweepery.tasks.ledger.scripts import script
from sweepery.tasks.ledger.sizes import PageSizes, least

ROOM = {"cores": 4096, "memory": 2**40, "gpus": 0}
LEASE_SECONDS = 20

_DUMP = """
local readers = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'},
  zset = {'ZRANGE', 0, -1}, list = {'LRANGE', 0, -1}}
local all = {}
for _, key in ipairs(redis.call('KEYS', 's:*')) do
  local kind = redis.call('TYPE', key).ok
  all[#all + 1] = {string.sub(key, 3), kind, redis.call(readers[kind][1], key, unpack(readers[kind], 2))}
end
return cmsgpack.pack(all)
"""


def _replaced(source, old, new):
    assert source.count(old) == 1, f"the Lua no longer has {old}"
    return source.replace(old, new)


def _given(value):
    return {key: _given(item) for key, item in value.items() if item is not None} if type(value) is dict else value


def as_runs(offsets):
    runs = []
    for offset in offsets:
        if runs and sum(runs[-2:]) == offset:
            runs[-1] += 1
        else:
            runs += [offset, 1]
    return runs


def offsets_of(runs):
    return [each for start, count in zip(runs[::2], runs[1::2], strict=True) for each in range(start, start + count)]


class Desk:
    def __init__(self, client, page=PAGE):
        self.redis, self.page, self._scripts = client, page, {}
        self._dump = client.register_script(_DUMP)
        self.clear()

    def clear(self):
        self.redis.flushall()
        self.now, self._count = 1_800_000_000, 0

    def new_id(self, kind):
        self._count += 1
        return f"{kind}{self._count}"

    def run(self, operation, *attachments, **args):
        if operation not in self._scripts:
            source = _replaced(script(operation)[1], "call('TIME')", "{args.clock, 0}")
            source = _replaced(source, f"PAGE = {PAGE}", f"PAGE = {self.page}")
            self._scripts[operation] = self.redis.script_load(source)
        packed = msgpack.packb(_given(args | {"clock": self.now}))
        return unpack(self.redis.evalsha(self._scripts[operation], 0, "s:", packed, *attachments)) or {}

    def run_steps(self, operation, **args):
        while self.run(operation, **args).get("more"):
            pass

    def dump(self):
        """Every key: a string as bytes, a hash as a dict from text, and the others as lists of bytes."""
        found = {}
        for key, kind, value in msgpack.unpackb(self._dump(), raw=True):
            if kind == b"hash":
                value = {name.decode(): item for name, item in zip(value[::2], value[1::2], strict=True)}
            found[key.decode()] = value
        return found

    def header(self, batch):
        return unpack(self.redis.get(f"s:b:{batch}"))

    def submit(self, batch, size, *, seen=None, layout="first", after=None, uploaded=(), name=None, **settings):
        owner, memory = settings.pop("owner", "ann"), settings.pop("memory", 0)
        references = settings.pop("references", None)
        shape = {"queue": "celery", "python": "3", "cores": 1, "memory": memory, "gpus": 0, "owner": owner}
        sizes, data = settings.pop("sizes", None), {}  # of all its points, if they have one each
        for first in range(0, len(sizes or ()), self.page):
            data |= PageSizes.of(sizes[first : first + self.page]).data(first // self.page)
        shape, settings["varied"] = (least(sizes).shape(shape), True) if sizes else (shape, None)
        return self.run(
            "submit",
            *[self.new_id("segment")] * bool(size),
            *data.values(),
            id=batch,
            name=name or batch,
            owner=owner,
            seen=seen,
            layout=layout,
            sizes=[size] * bool(size),
            data=list(data),
            uploaded=uploaded,
            settings={"spec": "spec", "code": "code", "priority": 5, "shape": shape} | settings,
            unset=[name for name, value in settings.items() if value is None],
            after=after,
            references=references,
        )

    def heartbeat(self, worker, held=(), patience=LEASE_SECONDS, generations=None, **more):
        description = {"id": worker, "slots": 2, "speed": 1, "host": worker, "machine": "x", "python": "3"}
        description |= {"total": ROOM} | more
        request = {"held": held, "generations": generations, "patience": patience, "lease_seconds": LEASE_SECONDS}
        return self.run("heartbeat", worker=description, resumable=[], **request)

    def _offer(self, worker):
        request = {"host": worker, "machine": "x", "speed": 1, "python": "3", "free": ROOM, "total": ROOM, "busy": []}
        return request | {"worker": worker, "beat_seconds": 4}

    def claim(self, worker, token=None, **more):
        """As a foreman does, it asks again at once when told to."""
        request = self._offer(worker) | {"token": token or self.new_id("lease")} | more
        while (reply := self.run("claim", **request)).get("look_again") == 0:
            pass
        return reply

    def commit(self, lease, letters, **more):
        attachments, request = self._commit(lease, letters, **more)
        return self.run("commit", *attachments, **request)

    def exchange(self, leases, letters, blocks=None, successors=None, **more):
        """Commit each lease with its letters, and ask for successors. Returns which were accepted, and the claims."""
        commits, attachments = [], []
        for lease, own, block in zip(leases, letters, blocks or [b"block"] * len(leases), strict=True):
            parts, request = self._commit(lease, own, block=block, taken=lease["taken"])
            commits.append(request | {"attachments": len(parts)})
            attachments += parts
        successors = successors or [self.new_id("lease") for _ in leases]
        offer = self._offer(leases[0]["worker"]) | {"warm": leases[0]["batch"]} | more
        reply, claims = self.run("exchange", *attachments, commits=commits, successors=successors, **offer), []
        for claim in reply["claims"]:
            claims.append(claim)
            for offset in claim["also"]:
                lease = claim["lease"] | {"token": successors[len(claims)], "runs": [offset, 1]}
                claims.append(claim | {"lease": lease})
        return [bool(each and each.get("accepted")) for each in reply["commits"]], claims

    def _commit(self, lease, letters, *, taken=0, keep=0, block=b"block", blobs=(), delay=0, conditions=None, **more):
        """`letters` are the new states of the lease's points from position `taken` on."""
        ended = list(zip(offsets_of(lease["runs"])[taken:], letters, strict=False))
        tried = [offset for offset, letter in ended if letter != "d"]
        waiting = as_runs(offset for offset, letter in ended if letter == "w")
        states = []
        for letter in letters:
            states[-2:] = [letter, states[-1] + 1] if states[-2:-1] == [letter] else [*states[-2:], letter, 1]
        request = {
            "token": lease["token"],
            "taken": taken,
            "keep": keep,
            "states": states,
            "attempts": [[offset, {"n": more.get("attempt", 1)}] for offset in tried],
            "later": [{"runs": waiting, "conditions": conditions or {}, "delay": delay}] * bool(waiting),
            "blobs": blobs,
            "uploaded": blobs,
            "seconds": 0.01 * len(letters),
            "longest": 0.01,
            "measured": len(letters),
            "peak": 0,
        }
        return [block * ("d" in letters), b"", *[b"attempt", b"log"] * len(tried)], request | more

    def move(self, batch, page, runs, letters, to, afresh=False):
        return self.run("move", batch=batch, page=page, runs=runs, to=to, afresh=afresh, **{"from": letters})

    def chequer(self, batch, page):
        """Cancel every other point of a page."""
        for first in range(0, self.page, 1024):
            runs = [each for offset in range(first, first + 1024, 2) for each in (offset, 1)]
            self.move(batch, page, runs, "p", "c")

    def letters(self, batch, page=0):
        return self.redis.get(f"s:b:{batch}:{page}:states").decode()

    def upload(self, batch, name):
        self.run("blob", b"piece", batch=batch, name=name, piece=1)
        self.run("blob", batch=batch, name=name, pieces=1)


@contextlib.contextmanager
def own_redis(folder, *settings):
    with users_redis(folder, *settings, password="ledger") as port:
        yield redis.Redis("127.0.0.1", port, password="ledger", protocol=2, socket_timeout=None)
