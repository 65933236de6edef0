"""A file of shell commands, one to a line."""

import re
import sys
from pathlib import Path

from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.decoding import decode

_SETTING_UP = re.compile(r"((cd|export|source|\.|module|set|conda activate) [^;&|]*|\w+=\S*)")
_BLOCK = re.compile(r"(do|done|then|else|fi|esac)(\s.*)?|(for|while|until|if)\s.*;\s*(do|then)")


def read_commands(path: str) -> list[str]:
    """The commands in the file, or for `-` on standard input. Blank lines and comments are skipped."""
    name = "Standard input" if path == "-" else path

    def warn(problem: str) -> None:
        say(f"warning: {name}: {problem}")

    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the commands in {path}: {error.strerror}.") from None
    try:
        commands = _commands(decode(data, warn))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not commands:
        raise InputError(f"{name} holds no command. Write one on each line.")
    if alone := next((number for number, command in commands.items() if _SETTING_UP.fullmatch(command)), None):
        warn(
            f"line {alone} ({commands[alone]:.60}) does nothing for the others, since each line has a shell of its "
            "own. Join it to each with &&."
        )
    return list(commands.values())


def _commands(text: str) -> dict[int, str]:
    """By the number of the line on which each begins."""
    commands, start, begun = {}, 0, ""
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        if not begun:
            start, line = number, line.lstrip()
            if re.match(r"#DISBATCH\b", line, re.IGNORECASE):
                raise InputError(f"line {number} is a directive of disBatch, which would be ignored. Remove it.")
            if not line or line.startswith("#"):
                continue
        line = line.rstrip()  # after a backslash too: nobody sees a space there, or means it
        if (len(line) - len(line.rstrip("\\"))) % 2:
            begun += line[:-1]
            continue
        command, begun = (begun + line).strip(), ""
        if _BLOCK.fullmatch(command):
            raise InputError(
                f"line {start} ({command:.60}) is part of a longer command, and each line runs alone. "
                "Write the whole of it on one line."
            )
        if command:
            commands[start] = command
    if begun:
        raise InputError(f"the command on line {start} ends with a backslash, and no line follows. Is the file whole?")
    return commands
