"""Install conda-forge's CmdStan and its compiler: ``python install.py REQUIREMENT PREFIX``.

This script runs in its own process, so that Ctrl-C can stop the installer's native threads and a
notebook's running event loop does not conflict with it.
"""

import asyncio
import os
import sys

import rattler


async def install_package(requirement: str, prefix: str) -> None:
    """Install the package `requirement` and its dependencies into the directory `prefix`."""
    packages = await rattler.solve(
        ["conda-forge"], [requirement], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_package(*sys.argv[1:]))
    # Skip interpreter shutdown, which the installer's threads can crash after a successful run.
    os._exit(0)
