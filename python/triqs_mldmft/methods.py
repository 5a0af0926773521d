"""The ``method`` argument of a solver: a name, or a configured method."""

import inspect
from importlib import import_module
from typing import Any

from .errors import InputError, UnsupportedError
from .impurity.candidates import Candidate, EDCandidate, IPTCandidate, OneOrbitalCandidate
from .problem import Method
from .util.storage import PathLike

METHOD_NAMES = ("auto", "learned", "ed", "ipt", "cthyb")
_PACKAGE = __name__.partition(".")[0]
#: Key in archives -> module and class. Each module is imported when it is first used.
_METHOD_CLASSES = {
    "Learned": (f"{_PACKAGE}.impurity.learned.method", "Learned"),
    "ED": (f"{_PACKAGE}.impurity.ed.method", "ED"),
    "IPT": (f"{_PACKAGE}.impurity.ipt", "IPT"),
}


def check_method(method: object) -> None:
    """Raise `InputError` unless `method` is a known name or a callable instance."""
    if isinstance(method, type):
        raise InputError(
            f"method = {method.__name__} is a class: call it, as in {method.__name__}()."
        )
    if not callable(method) and method not in METHOD_NAMES:
        raise InputError(
            f"method = {method!r} is unknown: give one of {METHOD_NAMES}, or a configured method "
            "such as ED(n_bath=7)."
        )


def make_named_method(name: str, tolerance: float, model: PathLike | None) -> Method:
    """Return the method for `name`: "learned" with `model`, "ed" with `tolerance`, or "ipt"."""
    if name == "learned":
        return _import_class("Learned")(model=model)
    return _import_class("ED")(tolerance=tolerance) if name == "ed" else _import_class("IPT")()


def make_candidate(method: Any) -> Candidate | None:
    """Return the `Candidate` for a configured `method`, or None if it is the user's own."""
    match _find_class_key(method):
        case "ED":
            return EDCandidate(method)
        case "Learned":
            return OneOrbitalCandidate("learned", method)
        case "IPT":
            return IPTCandidate("ipt", method)
    return None


def make_loop_methods(method: str | Method, tolerance: float) -> tuple[Method, Method | None]:
    """Return the impurity solver for `method` in `solve_dmft`, and its surrogate, if any."""
    check_method(method)
    if method == "cthyb":
        raise UnsupportedError(
            "method='cthyb' is not available here: the loop measures its own convergence rate, "
            "which noise would hide. Use method='ed', or write a loop with Solver(method='cthyb')."
        )
    if method == "auto":
        from .impurity.auto import Cascade

        return Cascade(tolerance), None
    solver = make_named_method(method, tolerance, None) if isinstance(method, str) else method
    return solver, _import_class("Learned")() if isinstance(solver, _import_class("ED")) else None


def describe_method(method: str | Method) -> str | dict[str, Any]:
    """Return `method` as data for an archive. Of a user's own method, only the name is kept."""
    if isinstance(method, str):
        return method
    key = _find_class_key(method)
    if key is None:
        return f"{method!r}, which an archive cannot hold"
    # The constructor's keywords are public, so they are stable as keys.
    settings = {name: getattr(method, name) for name in inspect.signature(type(method)).parameters}
    return {"class": key, "settings": settings}


def restore_method(description: str | dict[str, Any]) -> str | Method:
    """Return the method that `describe_method` stored as `description`."""
    if isinstance(description, str):
        return description
    if description["class"] == "CTHYB":  # version 0.1.0 had an undocumented class for it
        return "cthyb"
    return _import_class(description["class"])(**description["settings"])


def _find_class_key(method: object) -> str | None:
    location = (type(method).__module__, type(method).__name__)
    return next((key for key, value in _METHOD_CLASSES.items() if value == location), None)


def _import_class(key: str) -> Any:
    module, name = _METHOD_CLASSES[key]
    return getattr(import_module(module), name)
