"""The commands and their options. This module imports nothing heavy, so ``--help`` is fast."""

import re
from argparse import REMAINDER, ArgumentParser
from typing import Any, NoReturn

from ..version import version

_METHODS = ("auto", "learned", "ed", "ipt", "cthyb")


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # argparse's own pattern takes -7e-2 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mldmft: error: {' '.join(message.split())}; see {self.prog} --help.\n")


def _add_command(
    commands: Any, name: str, handler: str, summary: str, *, is_collective: bool = False
) -> ArgumentParser:
    """Add a command. Under MPI, all ranks run it if it `is_collective`, else only the master."""
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handler=handler, is_collective=is_collective)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def _add_method_options(parser: ArgumentParser) -> None:
    parser.add_argument("--method", choices=_METHODS, default="auto", help="default: auto")
    parser.add_argument(
        "--tolerance", type=float, help="the largest acceptable error (default: 2e-3)"
    )
    parser.add_argument(
        "--model", metavar="FILE", help="a trained model, instead of the shipped one"
    )


def _add_lattice_options(
    parser: ArgumentParser, *, required: bool = True, nargs: str | None = None
) -> None:
    group = parser.add_argument_group("lattice")
    source = group.add_mutually_exclusive_group(required=required)
    source.add_argument("--lattice", choices=("bethe", "square", "cubic"))
    source.add_argument(
        "--dos", metavar="FILE", help="a table of energies and the density of states"
    )
    source.add_argument("--wannier90", metavar="FILE", help="a seedname_hr.dat")
    group.add_argument(
        "--half-bandwidth", type=float, metavar="D", help="of the Bethe lattice (default: 1)"
    )
    group.add_argument("-t", type=float, help="hopping of the square or cubic lattice (default: 1)")
    group.add_argument(
        "--t-prime", type=float, nargs=nargs, help="their second-neighbour hopping (default: 0)"
    )
    group.add_argument(
        "--dos-columns", type=int, nargs=2, metavar="N", help="the columns of --dos, counted from 1"
    )


def _add_model_options(parser: ArgumentParser, nargs: str | None = None) -> None:
    parser.add_argument(
        "--beta", type=float, nargs=nargs, required=True, help="inverse temperature"
    )
    parser.add_argument(
        "-U", type=float, nargs=nargs, required=True, help="the coefficient of n_up n_down"
    )
    filling = parser.add_mutually_exclusive_group(required=True)
    filling.add_argument(
        "--mu", type=float, nargs=nargs, help="chemical potential; U/2 for one half-filled band"
    )
    filling.add_argument(
        "--density", type=float, nargs=nargs, help="electrons per site, both spins"
    )


def _add_output_options(parser: ArgumentParser, summary: str, *, required: bool = False) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=required, help=summary)
    parser.add_argument("--overwrite", action="store_true", help="replace what is already there")


def _add_key_option(parser: ArgumentParser) -> None:
    parser.add_argument("--key", help="the entry of the archive (default: its last iteration)")


def _add_database_commands(commands: Any) -> None:
    summary = "build, extend or merge databases of converged solutions"
    actions = commands.add_parser("database", help=summary, description=summary).add_subparsers(
        required=True
    )
    build = _add_command(
        actions,
        "build",
        "models.build_records",
        "solve a grid or a random sample; run it again to resume",
        is_collective=True,
    )
    build.add_argument("database")
    _add_lattice_options(build, nargs="+")
    _add_model_options(build, nargs="+")
    build.add_argument(
        "--random",
        type=int,
        metavar="N",
        help="N points, from one value or a range for each parameter",
    )
    build.add_argument("--seed", type=int, default=0)
    build.add_argument("--method", choices=_METHODS[:-1], default="ed", help="default: ed")
    build.add_argument("--workers", type=int, help="local processes (default: one per core)")

    add = _add_command(actions, "add", "models.add_record", "add a converged run of your own")
    add.add_argument("database")
    add.add_argument("archive")
    _add_key_option(add)
    _add_lattice_options(add)
    add.add_argument("-U", type=float, required=True)
    add.add_argument("--mu", type=float, required=True, help="U/2 at half filling")

    merge = _add_command(
        actions, "merge", "models.merge_records", "add the records of other databases"
    )
    merge.add_argument("database")
    merge.add_argument("sources", nargs="+")


def _add_run_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "run",
        "run.run_script",
        "run an unedited CTHYB script with our solver instead",
        is_collective=True,
    )
    _add_method_options(parser)
    parser.add_argument("script", help="a Python script, or a command on PATH such as dcore")
    parser.add_argument("arguments", nargs=REMAINDER, help="for the script")


def _add_solve_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "solve",
        "solve.solve_lattice",
        "find the DMFT solution of a Hubbard or Kanamori model",
        is_collective=True,
    )
    _add_lattice_options(parser)
    _add_model_options(parser)
    parser.add_argument(
        "-J", type=float, help="Hund's coupling, required for several orbitals; U' = U - 2 J"
    )
    parser.add_argument(
        "--orbitals", type=int, metavar="N", help="copies of a one-band lattice (default: 1)"
    )
    parser.add_argument(
        "--phase", choices=("metal", "insulator"), default="metal", help="where both are stable"
    )
    parser.add_argument(
        "--n-iw", type=int, default=1025, help="positive Matsubara frequencies (default: 1025)"
    )
    _add_method_options(parser)
    _add_output_options(parser, "a TRIQS archive (.h5), or else a text table of Sigma")


def _add_continue_command(commands: Any) -> None:
    parser = _add_command(
        commands,
        "continue",
        "spectra.continue_source",
        "take a self-energy or G to real frequencies",
    )
    parser.add_argument(
        "source", help="a TRIQS archive, or a table of w_n, Re Sigma, Im Sigma and any errors"
    )
    _add_key_option(parser)
    parser.add_argument("--kind", choices=("self_energy", "green"), help="default: self_energy")
    parser.add_argument(
        "--columns", type=int, nargs="+", metavar="N", help="of the table, counted from 1"
    )
    parser.add_argument(
        "--moments", type=float, nargs=2, metavar=("HARTREE", "WEIGHT"), help="of 1 and 1/iw"
    )
    parser.add_argument("--mesh", type=float, nargs=3, metavar=("MIN", "MAX", "N"))
    parser.add_argument("--method", choices=("pretrained", "self_consistent"), default="pretrained")
    _add_lattice_options(parser, required=False)
    parser.add_argument(
        "--mu", type=float, help="with a lattice, gives A(w) too (default: the archive's)"
    )
    parser.add_argument("-U", type=float, help="with a lattice and mu, gives the moments")
    parser.add_argument(
        "--write",
        action="store_true",
        help="add the result to the source, for dft_tools or solid_dmft",
    )
    _add_output_options(parser, "a TRIQS archive (.h5), or else a text table")


def _add_train_command(commands: Any) -> None:
    parser = _add_command(commands, "train", "models.train_model", "train a model on a database")
    parser.add_argument("database")
    _add_output_options(parser, "the model file", required=True)
    parser.add_argument(
        "--kind", choices=("lattice", "impurity"), default="lattice", help="default: lattice"
    )
    parser.add_argument(
        "--paper", action="store_true", help="for a lattice model, the settings of Arsenault et al."
    )
    parser.add_argument("--seed", type=int, default=0)


def _add_plot_command(commands: Any) -> None:
    parser = _add_command(
        commands, "plot", "figures.plot_file", "draw what an archive or a database holds"
    )
    parser.add_argument("file")
    _add_key_option(parser)
    parser.add_argument(
        "--k-path",
        nargs="+",
        metavar="POINT",
        help="for A(k, w): G, X, M, R, or reduced coordinates as in K=1/3,1/3 (default: G X M G R)",
    )
    parser.add_argument(
        "--window", type=float, nargs=2, metavar=("MIN", "MAX"), help="of A(w) and A(k, w)"
    )
    parser.add_argument(
        "--panels", nargs="+", metavar="NAME", help="such as A_kw A_w (default: all)"
    )
    _add_lattice_options(parser, required=False)
    parser.add_argument("--mu", type=float, help="for that lattice (default: the archive's)")
    _add_output_options(parser, "the picture: .png, .pdf or .svg (default: FILE with .png)")


def _add_info_command(commands: Any) -> None:
    summary = "describe an archive, a database or a model"
    _add_command(commands, "info", "info.describe_file", summary).add_argument("file")


def build_parser() -> ArgumentParser:
    """Return the parser. Each command sets ``handler`` to "module.function" in this package."""
    parser = _Parser(prog="mldmft", description="Fast DMFT and analytic continuation for TRIQS.")
    parser.add_argument("--version", action="version", version=f"triqs_mldmft {version}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_run_command(commands)
    _add_solve_command(commands)
    _add_continue_command(commands)
    _add_database_commands(commands)
    _add_train_command(commands)
    _add_info_command(commands)
    _add_plot_command(commands)
    return parser
