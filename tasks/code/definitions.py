"""Which stored files now define a batch's code otherwise. It goes by their text, so nothing of the user's is run."""

import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepery.tasks.code import sources
from sweepery.tasks.code.stored_files import Name, Piece, StoredFiles
from sweepery.tasks.code.top_level import chains


def edited(stored: Mapping[str, Any], parts: Iterable[str]) -> list[str]:
    """The files that define one of a fingerprint's parts otherwise, or anything that those are made from.

    `stored` is what `manifest.sources` gives.
    """
    texts: dict[str, str] = stored["files"]
    changed = {path: new.text for path, text in texts.items() if (new := sources.on_disk(path)) and new.text != text}
    if not changed:
        return []
    then, now, found = StoredFiles(stored), StoredFiles(stored, changed), set()
    # Any file might set a variable of another, but parsing them all would make reading a large project's results slow.
    setting = sorted({*changed, *filter(None, [then.script])})
    for path, name, pieces in made_from(then, named(texts, parts), setting):
        if path in changed and now.top(path).outline(name) != then.top(path).outline(name):
            found.add(path)
        others = [piece for each in setting for piece in now.setters((path, name), each)[0]]
        found |= {file for file in changed if _outline(pieces, file) != _outline(others, file)}
    return sorted(found)


def _outline(pieces: list[Piece], path: str) -> object:
    return sources.outline([statement for file, statement in pieces if file == path])


def made_from(
    files: StoredFiles, names: Iterable[Name], setting: Collection[str]
) -> Iterator[tuple[str, str, list[Piece]]]:
    """These variables and all that they are made from, the nearest first.

    Of each it gives the file, the name, and what the `setting` files do to it.
    """
    waiting, seen, given = deque(names), set(), set()
    while waiting:
        path, chain = wanted = waiting.popleft()
        if wanted in seen:
            continue
        seen.add(wanted)
        if not chain:
            waiting += [(path, (name,)) for name in files.top(path).names()]
            continue
        waiting += files.imported(path, chain)
        if (variable := (path, chain[0])) in given:
            continue
        given.add(variable)
        waiting += [(path, each) for statement in files.top(path).statements(chain[0]) for each in chains(statement)]
        setters = [files.setters(variable, each) for each in setting]
        waiting += [name for _, read in setters for name in read]
        yield *variable, [piece for pieces, _ in setters for piece in pieces]


def named(paths: Iterable[str], parts: Iterable[str]) -> Iterator[Name]:
    """The file and the name of each part, such as "function sim.step". No name stands for the whole module."""
    labels = [(part.split()[0], word.split(".")) for part in parts for word in part.split()[1:]]
    for path in paths:
        module = Path(path).parent.name if Path(path).stem == "__init__" else Path(path).stem
        for kind, words in labels:
            yield from ((path, (name,)) for before, name in itertools.pairwise(words) if before == module)
            if kind == "module" and words[-1] == module:
                yield path, ()
