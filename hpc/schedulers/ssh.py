"""Detached processes on hosts reached by ssh. An id is `HOST:PID.START`."""

from collections.abc import Mapping

from sweepery.hpc.schedulers.local import Local, on_each
from sweepery.tasks.errors import InputError, SchedulerError


class Ssh(Local):
    name = "ssh"
    has_nodes = True
    id_form = r"\w[\w@.:%-]*:[1-9]\d*\.\w+"

    def _places(self) -> Mapping[str, int | None]:
        if not self.hosts:
            raise InputError("The ssh back end needs hosts. Give --hosts FILE, with a [[node]] table for each.")
        return self.hosts

    def place_secret(self, path: str, text: str) -> None:
        """Write the file on every host that answers. `submit` reports those that do not, if it needs them."""
        written, failures = on_each(self._places(), lambda host: self._shell(host).write(path, text))
        if not written:
            raise SchedulerError("\n".join(failures.values()))
