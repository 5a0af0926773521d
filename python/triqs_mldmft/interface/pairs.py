"""IPT training pairs in a TRIQS archive."""

from typing import Any

import numpy as np

from ..convert import gf
from ..errors import InputError
from ..io import archive_writing, archives
from ..ipt.pairs import Pair
from ..util.storage import FORMAT_VERSION, PathLike, check_format_version


def write_pairs(
    path: PathLike, pairs: list[Pair], key: str = "ipt_pairs", *, overwrite: bool = False
) -> None:
    """Store each pair as the Green's functions ``Sigma_w`` and ``Sigma_iw``, with U and density.

    Parameters
    ----------
    path : path
        A new or an existing archive.
    pairs : list of Pair
    key : str
        The entry of the archive.
    overwrite : bool
        Whether an existing entry `key` is replaced.
    """
    stored = {"format_version": FORMAT_VERSION, "pairs": [_encode_pair(pair) for pair in pairs]}
    archive_writing.write_entries(path, {key: stored}, overwrite=overwrite)


def read_pairs(path: PathLike, key: str = "ipt_pairs") -> list[Pair]:
    """Return the pairs that `write_pairs` stored.

    Parameters
    ----------
    path : path
    key : str
        The entry of the archive.
    """
    with archives.Reader(path) as reader:
        version = reader.get(f"{key}/format_version")
        stored = reader.get(f"{key}/pairs")
    if version is not None:
        check_format_version(version, f"{key!r} in {path}")
    if version is None or stored is None:
        raise InputError(f"{path} has no IPT pairs under key={key!r}: check the key.")
    return [_decode_pair(members) for members in stored]


def _encode_pair(pair: Pair) -> dict[str, Any]:
    if not len(pair.sigma_iw):
        raise InputError("A pair has no Matsubara values: make it with n_iw > 0.")
    real_mesh = gf.triqs.MeshReFreq(window=(pair.w[0], pair.w[-1]), n_w=len(pair.w))
    matsubara_mesh = gf.make_matsubara_mesh(pair.beta, len(pair.sigma_iw))
    sigma_iw = gf.extend_to_negative_frequencies(pair.sigma_iw.reshape(-1, 1, 1))
    return {
        "Sigma_w": gf.triqs.Gf(mesh=real_mesh, data=pair.sigma_w.reshape(-1, 1, 1).copy()),
        "Sigma_iw": gf.triqs.Gf(mesh=matsubara_mesh, data=sigma_iw),
        "U": float(pair.u),
        "density": float(pair.density),
    }


def _decode_pair(members: dict[str, Any]) -> Pair:
    return Pair(
        beta=members["Sigma_iw"].mesh.beta,
        u=members["U"],
        density=members["density"],
        w=np.fromiter(members["Sigma_w"].mesh.values(), float),
        sigma_w=members["Sigma_w"].data[:, 0, 0],
        sigma_iw=gf.get_positive_frequencies(members["Sigma_iw"])[:, 0, 0],
    )
