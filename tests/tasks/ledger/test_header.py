"""The header's record, against what the Lua stores."""

import re
from dataclasses import fields

import msgpack

from support.ledger.desk import Desk
from sweepery.tasks.ledger.header import BatchSettings, Header
from sweepery.tasks.ledger.scripts import FOLDER

FIELDS = {each.name for each in fields(Header)}
UNSTORED = {"changed", "news"}  # `reply` clears them before it writes


def test_the_record_has_exactly_the_fields_that_the_lua_uses():
    lua = re.sub("--.*", "", "\n".join(file.read_text() for file in FOLDER.rglob("*.lua")))
    used = set(re.findall(r"\b(?:batch|dependent|earlier)\.(\w+)", lua))
    for made in re.findall(r"\bbatch = \{(.*?)\}", lua, re.DOTALL):
        used |= set(re.findall(r"(\w+) =", made))
    assert used - UNSTORED | BatchSettings.__annotations__.keys() == FIELDS


def test_a_header_is_stored_again_as_the_lua_stored_it(client):
    desk = Desk(client)
    desk.submit("a", 3, stack=2, hedge=True)
    desk.heartbeat("w")
    desk.commit(desk.claim("w")["lease"], "df")
    assert Header.decode(msgpack.packb(desk.header("a"))).stored() == desk.header("a")
