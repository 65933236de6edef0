"""A program that installs conda-forge's Redis into the folder named by its argument."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from sweepery.tasks.server.program import OLDEST_MAJOR


async def _install(prefix: Path) -> None:
    import rattler

    channel = os.environ.get("SWEEPERY_CONDA_CHANNEL") or "conda-forge"
    # A private download cache: the shared one is guarded by flock, which the user's file system may lack.
    with tempfile.TemporaryDirectory(prefix="sweepery-conda-") as downloads:
        client = rattler.Client(timeout=120)
        records = await rattler.solve(
            [channel],
            [f"redis-server >={OLDEST_MAJOR}"],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index"), client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            prefix,
            cache_dir=Path(downloads, "packages"),
            client=client,
            execute_link_scripts=False,
            show_progress=False,
        )


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1])))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # Rattler's threads may still be running, and must not meet an interpreter that is shutting down.
