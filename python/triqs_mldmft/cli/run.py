"""``mldmft run``: an unedited CTHYB script or framework, with our solver substituted for CTHYB."""

import runpy
import shutil
import sys
import time
from argparse import Namespace
from pathlib import Path

from ..adapters import dcore
from ..adapters.statistics import Statistics
from ..errors import InputError, MLDMFTError
from .report import Report


def run_script(arguments: Namespace) -> Report:
    """Run ``arguments.script``, and return its exit status with the statistics of its solves."""
    script = _find_script(arguments.script)
    options = {name: getattr(arguments, name) for name in ("method", "tolerance", "model")}
    statistics: Statistics = {}
    sys.argv = [str(script), *arguments.arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        is_dcore = dcore.is_dcore_script(script)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{script} is not a valid Python script: {error}.") from error
    if is_dcore:
        dcore.substitute_solver(options, statistics)
        is_master = True
    else:  # these import MPI, which DCore forbids
        from ..adapters.substitution import substitute_solver
        from ..convert import mpi

        substitute_solver(options, statistics)
        is_master = mpi.is_master()
    start = time.perf_counter()
    exit_status = _execute_script(script, is_master)
    return {
        "script": str(script),
        "solves": sum(entry["solves"] for entry in statistics.values()),
        "methods": statistics,
        "seconds": time.perf_counter() - start,
        "exit_status": exit_status,
    }


def _find_script(name: str) -> Path:
    """Return the file `name`, or else the command of that name on PATH."""
    path = name if Path(name).is_file() else shutil.which(name)
    if path is None:
        raise InputError(f"There is no script {name}, as a file or on PATH: check the name.")
    return Path(path)


def _execute_script(script: Path, is_master: bool) -> int:
    """Return the script's exit status. Its own bugs get a traceback, and invalid input one line."""
    original_hook = sys.excepthook
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
            return 1
        return stop.code or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        # A hook that the script installed may have to abort the other MPI ranks.
        if not isinstance(error, MLDMFTError) or sys.excepthook is not original_hook:
            sys.excepthook(type(error), error.with_traceback(frames), frames)
        elif is_master and frames:
            print(f"mldmft: error: {script}, line {frames.tb_lineno}: {error}", file=sys.stderr)
        return 1
    return 0
