"""How every command ends: a message in place of a traceback, and the exit statuses."""

import os
import sys
from typing import NoReturn

import click

SOME_POINT_FAILED, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def run_command(command: click.Command) -> NoReturn:
    """A command ends with another status than 0 by `sys.exit`."""
    try:
        command.main(prog_name=command.name, standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_CLOSED)
    except Exception as error:
        from sweepery.tasks.errors import SweeperyError
        from sweepery.tasks.messages import say

        if not isinstance(error, SweeperyError | OSError):
            raise
        say(f"{command.name}: {error}")
        sys.exit(BAD_INPUT)
    sys.exit(0)
