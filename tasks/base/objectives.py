"""What makes one point better than another."""

from typing import Literal, NamedTuple


class Objective(NamedTuple):
    column: str
    is_maximized: bool

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        return "maximize" if self.is_maximized else "minimize"
