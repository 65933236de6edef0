"""The two ways to open a stored fixture."""

import tarfile
from pathlib import Path

from sweepery.tasks.transfer.importing import import_batch

HERE = Path(__file__).resolve().parent


def unpack_home(project, stored):
    project.home.mkdir(mode=0o700)
    with tarfile.open(HERE / stored / "home.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(project.home)


def import_all(project, stored):
    for path in (HERE / stored).glob("*.sweepery"):
        import_batch(project.app.sweepery_client, path)
