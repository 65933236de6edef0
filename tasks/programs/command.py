"""A command as the submitter gives it: checked, fingerprinted, and staged for workers."""

import hashlib
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sweepery.tasks.base.blobs import BlobSink, pieces
from sweepery.tasks.base.home import FORMAT
from sweepery.tasks.base.places import pretended
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.programs import shell as bash
from sweepery.tasks.programs.code import Code
from sweepery.tasks.programs.folder import Contents, Template
from sweepery.tasks.programs.mpi import own
from sweepery.tasks.programs.needs import SHELL, Needs
from sweepery.tasks.programs.placeholders import BUILT_IN, Field, Text, formulas, parse
from sweepery.tasks.programs.sources import PathText, Placements, Source, is_inside, placed_files
from sweepery.tasks.programs.staged import Staged
from sweepery.tasks.programs.syntax import HOLE, Scan, Word, scan

MAX_TEMPLATE_BYTES = 16 * 2**20


class Command:
    """A program and its arguments, resolved against the working folder.

    `name` is the executable's name, and `origin` the path of the user's script if there is one, else the executable's.
    """

    def __init__(
        self,
        argv_or_string: str | Sequence[PathText | int | float],
        *,
        inputs: Placements = (),
        templates: Placements = (),
        outputs: PathText | Iterable[PathText] = (),
        shell: bool = False,
    ) -> None:
        self.folder = os.getcwd()
        self.shell = shell
        self.published = False
        self.outputs = _outputs(outputs)
        placed, self._templates, self._placed_paths = _placed(inputs, templates, self.folder)
        source, fields, found = _read(argv_or_string, shell)
        words = found.words
        self._source, self._fields, self._scan = source, fields, found
        self._written = [argv_or_string] if isinstance(argv_or_string, str | os.PathLike) else list(argv_or_string)
        self._words = [] if shell else _texts(words, fields)
        self.text = str(_texts([Word(source)], fields)[0]) if shell else " ".join(map(_quoted, self._words))

        needs = self._needs = Needs(self.folder, placed, self._templates, [str(text) for text in self.outputs])
        replaced = needs.resolve(words, shell=shell)
        self._script = bash.compile_script(source, fields, found, replaced) if shell else None
        by_word = {id(word): text for word, text in replaced}
        self._argv = [by_word.get(id(word), text) for word, text in zip(words, self._words, strict=False)]
        # Braces that are text must not look like placeholders here, and spacing between words is not code.
        self._identity = repr([source, fields] if shell else [[word.text for word in words], fields])

        program = next((word for word in words if word.first), Word("bash"))
        varies = HOLE in program.text or (shell and program.expands)
        if shell and not varies and "/" not in program.text and "()" not in source and not bash.is_known(program.text):
            raise needs.not_on_path(program.text)
        self.name = "command" if varies else re.sub(r"^\W*$", "bash", os.path.basename(program.text))
        self.origin = next(iter([*needs.scripts, *needs.installed]), self.name)
        self._cautions = _cautions(words, program, shell)

    @property
    def placeholders(self) -> list[str]:
        """The parameters that the command, its templates and its outputs name."""
        names = (field.name for fields in self._places().values() for field in fields)
        return [name for name in dict.fromkeys(names) if name not in BUILT_IN]

    @property
    def formatted(self) -> set[str]:
        """The parameters that have a format in each of their placeholders."""
        fields = [field for fields in self._places().values() for field in fields]
        return {field.name for field in fields} - {field.name for field in fields if not field.spec}

    def filled(self, values: Mapping[str, Any]) -> str:
        """The command of one point, as it would be typed in a shell. Raises ProgramError."""
        for output in self.outputs:
            output.fill(values)
        if not self._script:
            return shlex.join(word.fill(values) for word in self._words)
        self._script.check(values)
        return bash.filled(self._source, self._fields, self._scan, values)

    def filled_templates(self, values: Mapping[str, Any]) -> dict[str, str]:
        return {name: template.text.fill(values) for name, template in self._templates.items()}

    @cached_property
    def own_launch(self) -> own.OwnLaunch | None:
        """The `mpirun` or the like that it calls itself."""
        scripts = [
            Path(source.path).read_text(errors="replace")
            for source in self._needs.code.values()
            if (source.path.endswith(".sh") or re.match(rb"#!.*sh\b", source.head)) and os.path.isfile(source.path)
        ]
        words = [str(word) for word in self._words]
        inline = words[2:3] if words[1:2] == ["-c"] and SHELL.fullmatch(os.path.basename(words[0])) else []
        return own.find([self.text, *inline, *scripts])

    def _places(self) -> dict[str, list[Field]]:
        places = {"the command": self._fields, "the outputs": [f for text in self.outputs for f in text.fields]}
        return places | {f"the template {name}": template.text.fields for name, template in self._templates.items()}

    def check(self, names: Sequence[str], offered: Collection[str] = ()) -> list[str]:
        """Raise InputError if the command cannot run with these parameters. Returns warnings."""
        for where, fields in self._places().items():
            for field in fields:
                if field.name not in names and field.name not in BUILT_IN:
                    raise InputError(
                        f"{field} in {where} is not a parameter.{suggest(field.name, [*names, *BUILT_IN])} "
                        f"Give it values ({field.name}=...), or double the braces if they are meant for the "
                        f"program: {{{field}}}."
                    )
        used = self.placeholders
        mentions = self._mentions()
        warnings = [*self._needs.warnings, *self._cautions, *self._formulas([*names, *BUILT_IN])]
        for name in names:
            if name in used or name in BUILT_IN or {f"SWEEPERY_PARAM_{name}", "SWEEPERY_PARAM_"} & mentions:
                continue
            word = re.escape(name)
            assigned = name in os.environ or re.search(rf"\b{word}=|\b(for|read) {word}\b", self.text)
            if (variable := re.search(rf"\$({word}\b|\{{{word}\}})", self.text)) and not assigned:
                raise InputError(f"{variable[0]} in the command would not get the parameter {name}. Write {{{name}}}.")
            if name not in offered:
                warnings.append(
                    f"The parameter {name} is not used: nothing holds {{{name}}}. "
                    f"The program gets it only as $SWEEPERY_PARAM_{name}."
                )
        return warnings

    def _formulas(self, names: Sequence[str]) -> list[str]:
        """A warning for the first formula in braces in the command, and in each template."""
        sources = {"the command": "\n".join(map(str, self._written))}
        for name, template in self._templates.items():
            sources[f"the template {name}"] = template.content.decode(errors="replace")
        return [
            f"{formula} in {where} is not computed, and reaches the program as it is written. A placeholder is a "
            f"bare name, so make the value a parameter, with --derive or derive(). If the braces are meant for the "
            "program, double them."
            for where, source in sources.items()
            if (formula := next(formulas(source, names), None))
        ]

    def parts(self, format: int = FORMAT) -> dict[str, str]:
        """All that counts as this command's code, each as a readable name and a hash."""
        needs, move = self._needs, pretended()
        identity = self._identity.replace(f"{move.old}/", f"{move.new}/")
        parts = {"the command": _hash(f"{self.shell}{identity}")}
        programs = needs.installed if format == 1 else needs.installed | needs.launched
        parts |= {f"program {os.path.basename(path)}": source.digest for path, source in programs.items()}
        for path, source in needs.code.items():
            inside = is_inside(relative := os.path.relpath(path, self.folder))
            parts[f"{'program' if source.compiled else 'script'} {relative if inside else move(path)}"] = source.digest
        parts |= {f"input {name}": source.digest for name, source in (needs.named | needs.inputs).items()}
        parts |= {f"template {name}": template.digest for name, template in self._templates.items()}
        if self.outputs:
            parts["the outputs"] = _hash(repr(sorted(map(str, self.outputs))))
        return parts

    def _sweepery_parts(self) -> dict[str, str]:
        """For the fingerprint of a function that holds the program, which is the same in every format."""
        return self.parts(format=1)

    def files(self) -> list[str]:
        """The paths of the user's files that are stored with it."""
        needs = self._needs
        stored = [source.path for source in (needs.code | needs.named | needs.inputs).values()]
        return list(dict.fromkeys([*stored, *self._placed_paths]))

    def stage(self, sink: BlobSink) -> Staged:
        """Store the files that workers need."""
        needs = self._needs
        for source in {s.digest: s for s in (needs.code | needs.named | needs.inputs).values()}.values():
            if not os.path.isfile(source.path) or sink.put(pieces(Path(source.path))) != source.digest:
                raise InputError(f"{source.path} has changed since the command was defined. Define it again.")
        templates = {name: template.stored(sink) for name, template in self._templates.items()}
        fields = [*self._fields, *(field for template in self._templates.values() for field in template.text.fields)]
        heads = [os.fsdecode(source.head) for source in needs.code.values() if source.head.startswith(b"#!")]
        is_shell = any(map(SHELL.fullmatch, [self.name, *re.findall(r"\w+", " ".join(heads))]))
        return Staged(
            name=self.name,
            folder=self.folder,
            argv=tuple(self._argv),
            script=self._script,
            code=Code(needs.code, needs.installed, needs.module_root, os.uname().nodename, (*needs.launched.values(),)),
            contents=Contents(needs.inputs, needs.named, templates, self.outputs),
            checkpoints=Field("_checkpoint") in fields or "SWEEPERY_CHECKPOINT" in self._mentions(),
            signals_children=self.shell or is_shell,
            published=self.published,
            has_launcher=bool(self.own_launch),
        )

    def _mentions(self) -> set[str]:
        needs = self._needs
        texts = [self.text, *(str(template.text) for template in self._templates.values())]
        sources = (needs.code | needs.installed | needs.named | needs.inputs).values()
        return set(re.findall(r"SWEEPERY_\w*", " ".join(texts))).union(*(source.mentions for source in sources))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _quoted(word: Text) -> str:
    text = str(word)
    return text if re.fullmatch(r"[\w@%+=:,./{}-]+", text) else "'" + text.replace("'", "'\\''") + "'"


def _read(command: str | Sequence[PathText | int | float], shell: bool) -> tuple[str, list[Field], Scan]:
    """The command with a hole for each placeholder, those placeholders, and its words."""
    is_line = isinstance(command, str)
    if isinstance(command, str | os.PathLike):
        command = [command]
    elif shell:
        raise InputError("With shell=True, give the command as one string, as you would type it.")
    if not isinstance(command, Sequence) or not all(isinstance(i, str | os.PathLike | int | float) for i in command):
        raise InputError(f"A command is a string or a list of strings, not {command!r:.80}.")
    items = [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in command]
    if any(HOLE in item for item in items):
        raise InputError("The command holds a NUL character, which no program can receive. Remove it.")
    texts = [parse(item, "the command") for item in items]
    fields = [field for text in texts for field in text.fields]
    sources = ["".join(piece if isinstance(piece, str) else HOLE for piece in text.pieces) for text in texts]
    found = scan(sources[0]) if is_line else Scan([Word(source) for source in sources])
    if not found.words or not (shell or found.words[0].text):
        raise InputError("The command is empty. Name a program, as in 'sim --alpha {alpha}'.")
    whole = " ".join(items)
    for word in found.words if whole.count("{") > whole.count("}") else ():
        unclosed = re.fullmatch(r"(?:[-\w]+=)?(\{[^\W\d]\w*(:[^\s}]*)?)", word.text)
        if unclosed and "{" + unclosed[1] not in whole:
            raise InputError(f"The placeholder {unclosed[1]} in the command is not closed. Write {unclosed[1]}}}.")
    if not shell:
        if operator := next((operator for operator in found.operators if operator != "\n"), None):
            raise InputError(
                f"The command holds {operator!r}, which only a shell understands. Add --shell (shell=True), "
                "or quote it to pass it to the program."
            )
        for position, word in enumerate(found.words):
            word.first = position == 0
            if is_line and sources[0].startswith("~/", word.start):
                word.text = os.path.expanduser("~") + word.text[1:]
        if is_line and re.search(r"(^|\s)#", _between(sources[0], found.words)):
            raise InputError("The command holds '#', which starts a comment in a shell. Quote it, or remove it.")
    return sources[0], fields, found


def _between(source: str, words: Sequence[Word]) -> str:
    starts, ends = [word.start for word in words], [word.end for word in words]
    return " ".join(source[end:start] for end, start in zip([0, *ends], [*starts, len(source)], strict=True))


def _texts(words: Sequence[Word], fields: Sequence[Field]) -> list[Text]:
    """The words with their placeholders put back."""
    remaining = iter(fields)
    return [
        Text(tuple(next(remaining) if part == HOLE else part for part in re.split(f"({HOLE})", word.text) if part))
        for word in words
    ]


def _cautions(words: Sequence[Word], program: Word, shell: bool) -> list[str]:
    cautions = []
    if HOLE in program.text:
        cautions.append("The program depends on a parameter, so edits to it go unnoticed unless given as file(PATH).")
    if not shell and any(word.expands and re.search(r"\$\{?[A-Z]", word.text) for word in words):
        cautions.append("Without --shell, $VARIABLES in the command reach the program as they are written.")
    for before, option, word in zip(words, words[1:], words[2:], strict=False):
        if SHELL.fullmatch(os.path.basename(before.text)) and option.text == "-c" and HOLE in word.text:
            cautions.append(f"`{before.text} -c` runs the values in its script as code. Use --shell to keep them text.")
    return cautions


def _outputs(outputs: PathText | Iterable[PathText]) -> tuple[Text, ...]:
    patterns = [os.fspath(item) for item in ([outputs] if isinstance(outputs, str | os.PathLike) else outputs)]
    for pattern in patterns:
        if not is_inside(pattern):
            raise InputError(f"The output {pattern!r} is not inside the point's folder. Give a relative name or glob.")
    return tuple(parse(pattern, "the outputs") for pattern in patterns)


def _placed(
    inputs: Placements, templates: Placements, folder: str
) -> tuple[dict[str, Source], dict[str, Template], list[str]]:
    """The inputs and the templates by their names, and the paths of them all."""
    taken: dict[str, tuple[str, str]] = {}
    for what, placements in (("input", inputs), ("template", templates)):
        for name, path in placed_files(placements, what, folder):
            if taken.setdefault(name, (what, path)) != (what, path):
                raise InputError(
                    f"The {' '.join(taken[name])} and the {what} {path} would both be {name} in the point's folder. "
                    "Rename one with SOURCE:NAME."
                )
    files, forms = {}, {}
    for name, (what, path) in taken.items():
        if clash := next((str(parent) for parent in Path(name).parents if str(parent) in taken), None):
            raise InputError(f"{clash} would be both a file and a folder for a point. Rename one with SOURCE:NAME.")
        source = Source.read(path)
        if what == "input":
            files[name] = source
        elif source.size > MAX_TEMPLATE_BYTES or b"\0" in (content := Path(path).read_bytes()):
            raise InputError(
                f"The template {path} is not plain text of at most {format_bytes(MAX_TEMPLATE_BYTES)}. "
                "Save it as UTF-8, or give it with --input if it has no placeholders."
            )
        else:
            forms[name] = Template.of(content, name, source.executable)
    return files, forms, [path for _, path in taken.values()]
