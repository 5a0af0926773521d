"""The package's exceptions and warnings. A message gives the offending value and the remedy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


class MLDMFTError(Exception):
    """Base class of the errors that the package raises deliberately."""


class InputError(MLDMFTError, ValueError):
    """The input is malformed, unphysical or exceeds a stated limit."""


class UnsupportedError(MLDMFTError, NotImplementedError):
    """The problem is valid, but this method cannot represent it."""


class AccuracyError(MLDMFTError, RuntimeError):
    """No available method reaches the requested accuracy."""


class MissingPackageError(MLDMFTError, ImportError):
    """A feature needs a package that is not installed, or that fails to import."""


class WriteError(MLDMFTError, OSError):
    """The operating system failed to write a file, for example because the disk is full."""


class AccuracyWarning(UserWarning):
    """The estimated error of a result exceeds the requested tolerance."""


_CONDA_PACKAGES = {"h5": "triqs", "keras": "tensorflow", "sklearn": "scikit-learn"}


@contextmanager
def convert_write_errors(path: object) -> Iterator[None]:
    """Turn an operating system error, such as a full disk, into a `WriteError` about `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not from a system call
            raise
        raise WriteError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Check the free space, quota, file "
            "size limit and permissions there, or give another path."
        ) from error


def import_required(module: str, feature: str) -> ModuleType:
    """Import and return `module`, or raise a `MissingPackageError` that gives the remedy.

    Parameters
    ----------
    module : str
        An absolute module name, such as "triqs.gf".
    feature : str
        What needs the module, as the subject of the error message.
    """
    try:
        return import_module(module)
    except ImportError as error:
        top_level = module.partition(".")[0]
        package = _CONDA_PACKAGES.get(top_level, top_level)
        if isinstance(error, ModuleNotFoundError) and not _is_installed(top_level):
            cause = f"not installed. Install it with: conda install -c conda-forge {package}"
        else:
            cause = (
                f"installed, but importing {module} fails ({error}). Install what that message "
                f"names, or a build of {package} that matches the other packages of this "
                "environment."
            )
        raise MissingPackageError(f"{feature} needs {package}, which is {cause}") from error


def _is_installed(top_level: str) -> bool:
    specification = find_spec(top_level)
    # Any directory of that name is found too, as a namespace package without an origin.
    return specification is not None and specification.origin is not None
