"""Just enough of the shell's grammar to find a command's words and how each placeholder is quoted.

No value is ever written into a script: a placeholder becomes a reference to a variable, which the shell does not
parse again. So a misjudged quote can split a value into words but cannot run it. The exception is arithmetic, where
bash evaluates a variable's content; placeholders there are listed so that only whole numbers get in.
"""

import re
from dataclasses import dataclass, field

from sweepery.tasks.errors import InputError

HOLE = "\0"  # stands for a placeholder while a command is scanned; no real command can hold it

_OPERATOR = re.compile(r"<<<|<<-?|&>>?|[<>]\(|[<>]&|>[>|]?|<>?|&&?|\|[|&]?|;;?|[()\n]")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec", "command"}
_DESCRIPTOR = re.compile(r"(\d+|\{\w+\})(?=[<>](?!\())")  # as in `2>&1`, where it belongs to the operator
_PREFIX = re.compile(r"[A-Za-z_]\w*\+?=|-(-|[clp]+)$")  # an assignment, or a flag of `time`, `exec` or `command`
_NAMING_NO_PROGRAM = {("command", "-v"), ("command", "-V"), ("exec", "-a")}
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_BARE, _DOUBLE, _SINGLE, _ANSI = '"${%s}"', "${%s}", "'\"${%s}\"'", "'\"${%s}\"$'"


@dataclass
class Word:
    text: str  # without its quotes
    start: int = 0
    end: int = 0
    first: bool = False  # in the place of a program's name
    after: str = ""  # the redirection operator before it
    expands: bool = False  # holds `$` or a backquote, so only the shell knows its value


@dataclass
class Scan:
    words: list[Word] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    references: dict[int, str] = field(default_factory=dict)  # by a hole's position: how to name a variable there
    arithmetic: set[int] = field(default_factory=set)


def scan(source: str) -> Scan:
    scanner = _Scanner(source)
    scanner.commands("")
    scanner.found.words.sort(key=lambda word: word.start)
    return scanner.found


class _Scanner:
    def __init__(self, source: str) -> None:
        self.source = source
        self.at = 0
        self.found = Scan()
        self.documents: list[Word] = []

    def take(self, text: str) -> bool:
        taken = self.source.startswith(text, self.at)
        if taken:
            self.at += len(text)
        return taken

    def next(self, wanted: str) -> str:
        if self.at >= len(self.source):
            raise InputError(f"The command ends without its closing {wanted}. Add it, or quote the opening one.")
        self.at += 1
        return self.source[self.at - 1]

    def commands(self, closer: str) -> None:
        statement: list[Word] = []
        first, after = True, ""
        while self.at < len(self.source) or closer:
            if closer and self.take(closer):
                return
            if self.take(" ") or self.take("\t") or self.take("\\\n"):
                continue
            if self.take("#"):
                self.at = (self.source + "\n").index("\n", self.at)
            elif self.take("(("):
                self.found.operators.append("((")
                self.arithmetic("(", ")", 2)
            elif not after and (descriptor := _DESCRIPTOR.match(self.source, self.at)):
                self.at = descriptor.end()
            elif operator := _OPERATOR.match(self.source, self.at):
                self.at = operator.end()
                self.found.operators.append(operator[0])
                if operator[0].endswith("("):
                    self.commands(")")
                elif {"<", ">"} & set(operator[0]):
                    after = operator[0]
                else:
                    first = True
                    if operator[0] == "\n":
                        self.read_documents()
                    if operator[0] in ";\n":
                        statement = []
            else:
                word = self.word(closer)
                word.after, after = after, ""
                if word.after in ("<<", "<<-"):
                    self.documents.append(word)
                    continue
                previous = statement[-1].text if statement else ""
                if first and (previous, word.text) in _NAMING_NO_PROGRAM:
                    first = False
                elif first and not (word.after or word.text in _KEYWORDS or _PREFIX.match(word.text)):
                    word.first, first = True, False
                self.found.words.append(word)
                statement.append(word)
                self.mark_arithmetic(statement)

    def mark_arithmetic(self, statement: list[Word]) -> None:
        """Find the operands of `[[ a -gt b ]]`, `let` and `declare -i`, and the subscript in `a[i]=`."""
        texts = [word.text for word in statement]
        spans = []
        if "[[" in texts and len(texts) > 3 and texts[-2] in _COMPARISONS:
            spans = [(word.start, word.end) for word in (statement[-3], statement[-1])]
        program = next((word.text for word in reversed(statement) if word.first), "")
        last = statement[-1]
        if program == "let" or (program in ("declare", "typeset", "local") and "-i" in texts):
            spans.append((last.start, last.end))
        if subscript := re.match(r"\w+\[.*?\]\+?=", self.source[last.start : last.end]):
            spans.append((last.start, last.start + subscript.end()))
        self.found.arithmetic.update(at for span in spans for at in range(*span) if self.source[at] == HOLE)

    def word(self, closer: str) -> Word:
        word = Word("", self.at)
        while True:
            if self.take("'"):
                while (character := self.next("'")) != "'":
                    self.add(word, character, _SINGLE)
            elif self.take("$'"):
                word.expands = True
                while (character := self.next("'")) != "'":
                    if character == "\\":
                        self.escape(word, _ANSI)
                    else:
                        self.add(word, character, _ANSI)
            elif self.take('"'):
                while not self.take('"'):
                    self.piece(word, _DOUBLE, '"')
            else:
                self.piece(word, _BARE, closer)
            if self.at >= len(self.source) or self.source[self.at] in " \t\n|&;<>()" + closer:
                word.end = self.at
                return word

    def add(self, word: Word, character: str, reference: str) -> None:
        word.text += character
        if character == HOLE:
            self.found.references[self.at - 1] = reference

    def escape(self, word: Word, reference: str) -> None:
        character = self.next("line, after the backslash")
        if character == HOLE:  # a second backslash keeps the first from escaping the reference
            word.text += "\\"
            self.add(word, HOLE, "\\" + reference)
        elif character != "\n":
            word.text += character if reference == _BARE or character in '$`"\\' else "\\" + character

    def piece(self, word: Word, reference: str, wanted: str) -> None:
        start = self.at
        if self.take("\\"):
            self.escape(word, reference)
            return
        if self.take("$(("):
            self.arithmetic("(", ")", 2)
        elif self.take("$["):
            self.arithmetic("[", "]", 1)
        elif self.take("$("):
            self.commands(")")
        elif self.take("`"):
            self.commands("`")
        elif self.take("${"):
            if re.compile(r"[#!]?\w+(\[|:[^-=+?])").match(self.source, self.at):
                self.arithmetic("{", "}", 1)
            else:
                while not self.take("}"):
                    self.piece(Word(""), reference, "}")
        else:
            self.add(word, self.next(wanted), reference)
            word.expands |= self.source[start] == "$"
            return
        word.text += self.source[start : self.at]
        word.expands = True
        if reference == _BARE and not self.source.startswith("${", start):
            self.found.operators.append("`" if self.source[start] == "`" else self.source[start : start + 2])

    def arithmetic(self, opener: str, closer: str, depth: int) -> None:
        while depth:
            if self.source.startswith(HOLE, self.at):
                self.found.arithmetic.add(self.at)
            character = self.source[self.at : self.at + 1]
            if character == opener:
                depth += 1
            elif character == closer:
                depth -= 1
            self.piece(Word(""), _DOUBLE, closer)

    def read_documents(self) -> None:
        documents, self.documents = self.documents, []
        for marker in documents:
            indent = r"\t*" if marker.after == "<<-" else ""
            ending = re.compile(rf"^{indent}{re.escape(marker.text)}$", re.MULTILINE).search(self.source, self.at)
            if not ending:
                raise InputError(f"The command's here-document has no closing line {marker.text}. Add it.")
            if self.source[marker.start : marker.end] == marker.text:
                while self.at < ending.start():
                    self.piece(Word(""), _DOUBLE, marker.text)
            elif HOLE in self.source[self.at : ending.start()]:
                raise InputError(
                    f"A placeholder cannot be filled in inside the quoted here-document {marker.text}. "
                    f"Write <<{marker.text} without quotes, or use a template."
                )
            self.at = ending.end()
