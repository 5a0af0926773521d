"""The package's version, and the names that scripts read from ``triqs_cthyb.version``."""

from importlib import import_module

version = "0.2.0"
#: A wheel has no git history, so the version is used instead of a commit hash.
triqs_mldmft_hash = f"v{version}"

__all__ = [
    "show_git_hash",
    "show_version",
    "triqs_cthyb_hash",
    "triqs_hash",
    "triqs_mldmft_hash",
    "version",
]

# Read from the installed packages on first use; empty where the package is missing.
triqs_hash: str
triqs_cthyb_hash: str
_HASH_SOURCES = {
    "triqs_hash": ("triqs", "git_hash"),
    "triqs_cthyb_hash": ("triqs_cthyb", "triqs_cthyb_hash"),
}


def __getattr__(name: str) -> str:
    if name not in _HASH_SOURCES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package, attribute = _HASH_SOURCES[name]
    try:
        return getattr(import_module(f"{package}.version"), attribute, "")
    except ImportError:
        return ""


def show_version() -> None:
    """Print the version."""
    print(f"triqs_mldmft {version}")


def show_git_hash() -> None:
    """Print the version, and the commit of TRIQS."""
    print(f"triqs_mldmft {triqs_mldmft_hash} on TRIQS {__getattr__('triqs_hash')}")
