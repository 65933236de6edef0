"""Detached processes on hosts reached by ssh. An id is `HOST:PID.START`."""

from collections.abc import Mapping

from sweepery.hpc.schedulers.local import Local
from sweepery.tasks.errors import InputError, SchedulerError


class Ssh(Local):
    name = "ssh"
    id_form = r"\w[\w@.:%-]*:[1-9]\d*\.\w+"

    def _places(self) -> Mapping[str, int | None]:
        if not self.hosts:
            raise InputError("The ssh back end needs hosts. Give --hosts FILE, with a [[node]] table for each.")
        return self.hosts

    def place_secret(self, path: str, text: str) -> None:
        """Write the file on every host that answers. `submit` reports those that do not, if it needs them."""
        failures = []
        for host in self._places():
            try:
                self._shell(host).write(path, text)
            except SchedulerError as error:
                failures.append(str(error))
        if len(failures) == len(self.hosts):
            raise SchedulerError("\n".join(failures))
