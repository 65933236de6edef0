"""Starting the interpreter of an Octave or R function, as the batch's options ask."""

import os

from sweepery.tasks.recipes import dependencies
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.scripts import session
from sweepery.tasks.scripts.script import ScriptFunction


def start(script: ScriptFunction, options: Options) -> None:
    shown = {os.path.abspath(path) for pattern in options.depends_on or () for path in dependencies.files(pattern)}
    session.start(script.stored, session.Setting(options.seed or 0, options.seeds_generators, options.isolate, shown))
