"""How every command ends: a message in place of a traceback, and the exit statuses."""

import contextlib
import os
import sys
from typing import NoReturn

import click

SOME_POINT_FAILED, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141
# The last of a repeated option wins, as usual. But whoever repeats one of these expects them to add up.
_NOT_ADDING = {"--where": "Join the conditions with `and`."}
_NOT_ADDING |= dict.fromkeys(
    ("--sort", "--columns", "--group", "--y", "--by", "--seed-by"), "Give one list, with commas between the names."
)
_NOT_ADDING |= dict.fromkeys(
    (
        *("--x", "--grep", "--command", "--commands", "--parse", "--collate", "--validate"),
        *("--before-point", "--after-point"),
    ),
    "Give one of them.",
)


def run_command(command: click.Command) -> NoReturn:
    """Run a command, and turn its errors into messages. A command ends with another status than 0 by `sys.exit`."""
    _fill_closed_streams()
    try:
        _refuse_repeats(command, sys.argv[1:])
        # Not `command.main`, whose answer to a closed pipe is status 1: here that means a failed point.
        with contextlib.suppress(click.exceptions.Exit), command.make_context(command.name, sys.argv[1:]) as context:
            command.invoke(context)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        if sys.stderr.isatty():
            click.echo(err=True)  # ends the line with the terminal's ^C
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        _leave_quietly()
    except Exception as error:
        from sweepery.tasks.base.messages import say
        from sweepery.tasks.errors import SweeperyError

        if not isinstance(error, SweeperyError | OSError):
            raise
        say(f"{command.name}: {error}")
        sys.exit(BAD_INPUT)
    sys.exit(0)


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    context = click.Context(command, resilient_parsing=True)
    if isinstance(command, click.Group):
        if arguments and arguments[0] in command.list_commands(context):
            _refuse_repeats(command.get_command(context, arguments[0]) or command, arguments[1:])
        return
    given = command.make_parser(context).parse_args(list(arguments))[2]
    for option in given:
        for flag in option.opts:
            if flag in _NOT_ADDING and not option.multiple and given.count(option) > 1:
                raise click.UsageError(f"{flag} is given more than once. {_NOT_ADDING[flag]}")


def _fill_closed_streams() -> None:
    """Open closed standard streams on /dev/null. After `>&-`, the next socket opened would become standard output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def _leave_quietly() -> NoReturn:
    """Point the output streams at /dev/null, so that what is still buffered is not flushed at exit."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    sys.exit(PIPE_CLOSED)
