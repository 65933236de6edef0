"""A module of the stored study. To the study, a change here is a change of code or of points."""

from dataclasses import dataclass

import sweepery

app = sweepery.App()
PROGRAM = app.command("./square.sh {n}")


@dataclass(frozen=True, slots=True)
class Layer:
    width: int

    def size(self):
        return self.width**2


def kind_of_program(x):
    return f"{type(PROGRAM).__name__} {x}"
