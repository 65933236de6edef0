"""Names for the keys of results, such that no two keys share a column."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple


class Key(NamedTuple):
    """What tells a key from the others, whether it was unpickled or not."""

    text: str
    kind: str = "str"
    place: int = 0  # from 1, among the keys of one dict that have the same text and kind


class Naming:
    """The first key to ask for a name keeps it. A later one has its kind added, as in `1 (int)`."""

    def __init__(self) -> None:
        self._names: dict[Key, str] = {}
        self._taken: set[str] = set()

    @property
    def keys(self) -> dict[str, Key]:
        """By name, the keys that are not simply that text."""
        return {name: key for key, name in self._names.items() if key != Key(name)}

    def of_dict(self, keys: Collection[Key]) -> list[str]:
        """Text asks first."""
        for key in sorted(keys, key=lambda key: key.kind != "str"):
            self._name(key, key.text)
        return [self._names[key] for key in keys]

    def of_part(self, results: Iterable[str], keys: Mapping[str, Key], others: Iterable[str]) -> dict[str, str]:
        """The new names of the results in a part of the table that was named alone. Most need none.

        `keys` are those of its own naming, and `others` its columns that are not results.
        """
        self._taken.update(others)
        return {old: new for old in results if (new := self._name(keys.get(old) or Key(old), old)) != old}

    def _name(self, key: Key, wish: str) -> str:
        if key not in self._names:
            name = key.text if wish in self._taken else wish
            while name in self._taken:
                name += f" ({key.kind})"
            self._names[key] = name
            self._taken.add(name)
        return self._names[key]
