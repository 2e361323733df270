"""Resource directories, which are beside the package in a checkout and inside it in a wheel."""

from pathlib import Path


def get_resource_directory(name: str) -> Path:
    """Return the directory `name`, which is "stan_templates" or "case_studies"."""
    package_directory = Path(__file__).parents[1]
    if (package_directory / name).is_dir():
        return package_directory / name
    return package_directory.parent / name
