"""What makes one point better than another."""

from typing import NamedTuple


class Objective(NamedTuple):
    column: str
    is_maximized: bool

    @property
    def direction(self) -> str:
        return "maximize" if self.is_maximized else "minimize"
