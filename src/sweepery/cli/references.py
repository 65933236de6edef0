"""The flags `--result-of`, `--folder-of` and `--table-of`."""

from collections.abc import Callable, Mapping
from typing import Any

from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError
from sweepery.tasks.recipes.references import Reference, folder_of, result_of, table_of
from sweepery.tasks.spaces import Space


def references_in(flags: Mapping[str, Any], client: Client) -> dict[str, Reference]:
    """By the names of their arguments."""
    found: dict[str, Reference] = {}
    for kind, make in (("result", result_of), ("folder", folder_of), ("table", lambda text: _table(text, client))):
        for text in flags.get(f"{kind}_of", ()):
            name, _, batch = text.partition("=")
            if not name or not batch:
                raise InputError(f"--{kind}-of takes NAME=BATCH, as in --{kind}-of x=train, not {text!r}.")
            if name in found:
                raise InputError(f"{name} is given twice, as {found[name]!r} and by --{kind}-of {text}. Rename one.")
            found[name] = make(batch)
    return found


def _table(text: str, client: Client) -> Reference:
    """A batch's name may itself have a colon."""
    if ":" not in text or text in map(client.full_name, client.headers()):
        return table_of(text)
    batch, _, columns = text.rpartition(":")
    return table_of(batch, columns.replace(",", " ").split())


def joiner(client: Client, references: Mapping[str, Reference]) -> Callable[[Space], Space]:
    """Gives a space the parameters of these references, so that a condition or a formula can name them."""

    def join(space: Space) -> Space:
        from sweepery.tasks.submitting import joining

        return joining.joined(joining.resolve(client, references), space)

    return join
