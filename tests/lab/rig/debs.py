"""The package files of what an image has installed, fetched once and cached. Lab hosts have no route out."""

import shutil
from tempfile import TemporaryDirectory

from .image import ensure_image
from .machine import CACHE, announce, exclusive, execute


def ensure_debs(suite, *packages):
    """Return a folder with these packages' files, in the versions that the image of `suite` has."""
    image = ensure_image(suite)
    folder = CACHE / "-".join(("debs", image.name, *packages))
    with exclusive(folder.name):
        if not folder.exists():
            announce(f"fetching {', '.join(packages)} into {folder}, once")
            _fetch(image, packages, folder)
    return folder


def _fetch(image, packages, folder):
    versions = execute(
        *("dpkg-query", f"--admindir={image}/var/lib/dpkg", "--show", "--showformat=${Package}=${Version} "),
        *packages,
    )
    unfinished = folder.with_suffix(".part")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    with TemporaryDirectory() as lists:
        options = {
            "Dir::Etc::SourceList": image / "etc/apt/sources.list",
            "Dir::Etc::SourceParts": image / "etc/apt/sources.list.d",
            "Dir::Etc::TrustedParts": image / "etc/apt/trusted.gpg.d",
            "Dir::State::Lists": lists,
            "Dir::Cache": lists,
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
        }
        apt_get = ("apt-get", *(f"--option={name}={value}" for name, value in options.items()))
        execute(*apt_get, "update", timeout=600)
        execute("env", f"--chdir={unfinished}", *apt_get, "download", *versions.split(), timeout=600)
    unfinished.rename(folder)
