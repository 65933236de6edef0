"""What must hold between the model and the keys in Redis, after every operation."""

import struct
from collections import Counter
from dataclasses import fields

from support.ledger.desk import offsets_of
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import unpack


def _texts(keys, name):
    return {each.decode() for each in keys.get(name, ())}


def stored_letters(keys, batch, page):
    pages = range(-(-len(batch.letters) // page))
    found = "".join(keys.get(f"b:{batch.id}:{number}:states", b"").decode().ljust(page, "p") for number in pages)
    return found[: len(batch.letters)]


def check(keys, model, page):
    leases = {key[6:]: unpack(value) for key, value in keys.items() if key.startswith("lease:")}
    _check_leases(keys, model, leases, page)
    lanes = {}
    for batch in model.live():
        header = unpack(keys[f"b:{batch.id}"])
        assert header.keys() <= {each.name for each in fields(Header)}, "Header explains every stored field"
        _check_points(keys, batch, header, leases, page)
        _check_outcomes(keys, batch, page)
        _check_table(keys, batch, header, leases)
        assert ("lane" in header) == batch.is_runnable, "a batch is in a lane exactly while it can run"
        if batch.is_runnable:
            lanes.setdefault(header["lane"], set()).add(batch.id)
    assert {key[5:]: _texts(keys, key) for key in keys if key.startswith("lane:")} == lanes
    assert keys.get("lanes", {}).keys() == lanes.keys()
    assert keys.get("names", {}) == {f"{batch.owner}/{batch.name}": batch.id.encode() for batch in model.live()}
    assert {key.split(":")[1] for key in keys if key.startswith("b:")} == model.batches.keys(), "purge leaves no key"
    for name in ("collate", "hedged", "trash", *(key for key in keys if key.endswith(":holders"))):
        assert _texts(keys, name) <= model.batches.keys()
    assert all(f"{key}:holders" in keys for key in keys if key.startswith("blob:") and key.count(":") == 1)


def _check_leases(keys, model, leases, page):
    assert leases.keys() == model.leases.keys()
    holders, running = {}, Counter()
    for token, lease in leases.items():
        for key in (f"worker:{lease['worker']}:leases", f"b:{lease['batch']}:leases"):
            holders.setdefault(key, set()).add(token)
        if lease["kind"] == "stack":
            assert [lease["page"] * page + each for each in offsets_of(lease["runs"])] == model.leases[token].points
            running[lease["owner"]] += lease["size"]
    assert {key: _texts(keys, key) for key in keys if key.endswith(":leases")} == holders
    assert Counter({owner: unpack(share)["running"] for owner, share in keys.get("shares", {}).items()}) == running
    assert _texts(keys, "workers") == model.workers.keys() >= {lease["worker"] for lease in leases.values()}
    assert _texts(keys, "idle") <= model.workers.keys()
    assert int(keys.get("meta", {}).get("slots", 0)) == 2 * len(model.workers)


def _check_points(keys, batch, header, leases, page):
    assert stored_letters(keys, batch, page) == "".join(batch.letters)
    counted = {"total": "pwrdxfc", "running": "r", "done": "dx", "failed": "f", "cancelled": "c"}
    assert {name: header[name] for name in counted} == {name: batch.count(each) for name, each in counted.items()}
    assert ("stopped" in header, "settled" in header) == (batch.stopped, batch.settled)
    assert set(header.get("blockers", ())) == batch.blockers

    def having(letter):
        return {index for index, each in enumerate(batch.letters) if each == letter}

    held = Counter()
    for lease in leases.values():
        if lease["batch"] == batch.id and lease["kind"] == "stack":
            share = 0.5 if "twin" in lease else 1
            held.update({lease["page"] * page + offset: share for offset in offsets_of(lease["runs"])})
    assert held == dict.fromkeys(having("r"), 1), "a running point has one lease, or two that are each other's hedge"
    if not batch.stopped:
        unindexed = {index for index in having("p") if not _is_indexed_by_size(keys, batch, index, page)}
        assert {str(index // page) for index in unindexed} <= _texts(keys, f"b:{batch.id}:open")
        later = map(unpack, keys.get(f"b:{batch.id}:later", ()))
        assert having("w") <= {item["page"] * page + each for item in later for each in offsets_of(item["runs"])}


def _is_indexed_by_size(keys, batch, index, page):
    entries = keys.get(f"b:{batch.id}:fitting", ())
    starts = (2**32 - 1 - int.from_bytes(each[32:36]) for each in entries if each[:32] == batch.sizes[index].pack())
    return any(index - index % page <= start <= index for start in starts)


def _check_outcomes(keys, batch, page):
    done = [index for index, letter in enumerate(batch.letters) if letter == "d"]
    for number in range(-(-len(batch.letters) // page)):
        owners, blocks, refs = (keys.get(f"b:{batch.id}:{number}:{part}", {}) for part in ("owners", "blocks", "refs"))
        users = Counter()
        for index in (index for index in done if index // page == number):
            owner = str(struct.unpack_from("<I", owners, 4 * (index % page))[0])
            _, code, blobs, *_ = unpack(refs[owner])
            assert (blocks[owner], code) == batch.outcomes[index], "the accepted outcome stays"
            assert all(f"blob:{name}" in keys for name in blobs)
            users[owner] += 1
        assert {owner: unpack(each)[0] for owner, each in refs.items()} == users
        assert blocks.keys() == users.keys(), "a block that no point uses is freed"
    codes = {code: int(count) for code, count in keys.get(f"b:{batch.id}:codes", {}).items()}
    assert codes == Counter(batch.outcomes[index][1] for index in done)


def _check_table(keys, batch, header, leases):
    collated = header.get("collated") == header["revision"]
    ways = [collated, batch.id in _texts(keys, "collate"), header.get("collation") in leases]
    assert sum(ways) == (batch.settled and not batch.transient), "a table is written, being written or queued"
    assert not collated or batch.table == batch.content, "a table that counts as current is"
