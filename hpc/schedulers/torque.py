"""Torque. Its ids and listings are those of PBS; its flags, variables and exit statuses are not."""

import re
from collections.abc import Mapping
from typing import ClassVar

from sweepery.hpc.schedulers.pbs import Pbs


class Torque(Pbs):
    name = "torque"
    own_index = "$PBS_ARRAYID"
    array_flag = "-t"
    # Finished jobs stay listed for a while, and -x means XML.
    history_flags = ()
    limits: ClassVar[Mapping[int, str]] = {-12: "CPU time", -11: "walltime", -10: "memory"}

    def _name(self, record: Mapping[str, str]) -> str:
        name = super()._name(record)
        return re.sub(r"-\d+$", "", name) if re.search(r"\[\d+\]", record["id"]) else name
