"""The continuations of all impurities of one run."""

from __future__ import annotations

from typing import Any

from ..convert import gf
from ..errors import import_required
from ..io import archive_writing
from ..util.storage import FORMAT_VERSION, PathLike, check_format_version
from .continued import ContinuationResult


class ImpurityResults(tuple[ContinuationResult, ...]):
    """A tuple with the `ContinuationResult` of each impurity. They share one mesh."""

    __slots__ = ()
    _hdf5_format_ = "MLDMFT_Continuations"

    def __repr__(self) -> str:
        return "\n".join(f"Impurity {index}: {result!r}" for index, result in enumerate(self))

    @property
    def mesh(self) -> gf.Mesh:
        """The ``MeshReFreq`` of all results."""
        return self[0].mesh

    @property
    def Sigma_w(self) -> list[gf.Gf]:
        """Each impurity's Sigma on `mesh`, as dft_tools's ``set_Sigma`` takes it."""
        return [result.Sigma_w for result in self]

    @property
    def G_w(self) -> list[gf.Gf]:
        """Each impurity's G on `mesh`, for ``kind="green"``."""
        return [result.G_w for result in self]

    def write(self, path: PathLike, *, overwrite: bool = False) -> list[str]:
        """Add all impurities to an archive, or none if one fails, and return their keys.

        The keys are the default ones of `ContinuationResult.write`.
        """
        entries = dict(result.make_archive_entry() for result in self)
        archive_writing.write_entries(path, entries, overwrite=overwrite)
        return list(entries)

    def __reduce_to_dict__(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "impurities": list(self)}

    @classmethod
    def __factory_from_dict__(cls, name: str, members: dict[str, Any]) -> ImpurityResults:
        check_format_version(members["format_version"], name)
        return cls(members["impurities"])


def list_results(result: ContinuationResult | ImpurityResults) -> list[ContinuationResult]:
    """Return the results of `Continuation.run` by impurity, also if there is only one."""
    return list(result) if isinstance(result, ImpurityResults) else [result]


import_required("h5.formats", "Continuation").register_class(ImpurityResults)
