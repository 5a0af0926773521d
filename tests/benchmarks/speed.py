"""Time every public feature, in Python and on the command line, at 1 and 10 times its usual size.

Cold is a new process up to its first result, with numba's cache filled. Warm is a repeated call.
A command is always cold. Memory is the peak of the process. A row's name ends with what is scaled.
"""

import argparse
import json
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
SCALES = (1, 10)
#: Warm calls are repeated for about a second, and at most this often.
MAX_WARM_CALL_COUNT = 15

MPI_SCRIPT = """
from statistics import median
from speed import time_call
from speed_cases import H_INT, solve_impurity
solver = solve_impurity()
print(f"seconds {median(time_call(lambda: solver.solve(h_int=H_INT)) for _ in range(201)):f}")
"""


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def print_case_times(name, scale):
    """Print the cold and the warm seconds of a case, without its preparation. Use a new process."""
    import_seconds = time_call(partial(import_module, "speed_cases"))
    function = import_module("speed_cases").CASES[name](scale)
    cold_seconds = import_seconds + time_call(function)
    warm_times = [time_call(function)]
    repeat_count = min(MAX_WARM_CALL_COUNT - 1, int(1 / warm_times[0]))
    warm_times += [time_call(function) for _ in range(repeat_count)]
    print(cold_seconds, median(warm_times))


def run_process(*command):
    """Return the last line of output, the seconds and the peak memory in MB of `command`."""
    python_path = [str(BENCHMARK_DIRECTORY), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(python_path)}
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        lines = output.readlines()
    assert status == 0, "".join(lines)
    return lines[-1], time.perf_counter() - start, usage.ru_maxrss / 1024


def measure_process(*command):
    """Call `run_process` from a small process: a child's peak memory starts at its parent's."""
    return json.loads(run_process(sys.executable, __file__, "--command", json.dumps(command))[0])


def collect_cells(measure_cells, name):
    """Return the cells of the row `name` at every scale, each measured in its own directory."""
    cells = []
    for scale in SCALES:
        with chdir(str(scale)):
            cells += measure_cells(name, scale)
    return cells


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def measure_python_features(name_filter):
    from speed_cases import CASES, PEERS, solve_impurity

    for method in "learned", "ed":  # fills numba's cache
        solve_impurity(method=method)

    def measure_cells(name, scale):
        CASES[name](scale)  # writes the input files that the measured process reuses
        line, _, megabytes = measure_process(sys.executable, __file__, "--case", name, str(scale))
        cold, warm = map(float, line.split())
        warm_text = f"{1e3 * warm:.3g} ms" if warm < 1 else f"{warm:.3g} s"
        return f"{cold:.3g} s", warm_text, f"{megabytes:.0f} MB"

    print_header("Python", "Cold", "Warm", "Memory", "10 x: cold", "Warm", "Memory", "Peer")
    for name in CASES:
        if name_filter not in name:
            continue
        peer_text = ""
        if name in PEERS:
            peer_name, prepare_peer = PEERS[name]
            peer_text = f"{peer_name}: {time_call(prepare_peer()):.2g} s"
        print_row(name, *collect_cells(measure_cells, name), peer_text)


def measure_commands():
    from speed_cases import prepare_commands

    arguments = {}
    for scale in SCALES:
        with chdir(str(scale)):
            arguments[scale] = prepare_commands(scale)

    def measure_cells(name, scale):
        _, seconds, megabytes = measure_process("mldmft", *shlex.split(arguments[scale][name]))
        return f"{seconds:.2g} s", f"{megabytes:.0f} MB"

    print()
    print_header("mldmft", "Time", "Memory", "10 x: time", "Memory")
    for name in arguments[1]:
        print_row(name, *collect_cells(measure_cells, name))


def measure_refusals():
    from speed_cases import H_INT, SPINS, make_impurity_solver, make_noisy_sigma, ml

    from triqs_mldmft.errors import MLDMFTError

    oversized_calls = {
        "n_iw": lambda: ml.Solver(10, SPINS, 10**8, 10**9),
        "n_bath": lambda: make_impurity_solver(method=ml.ED(n_bath=20)).solve(h_int=H_INT),
        "mesh": lambda: ml.Continuation().run(make_noisy_sigma(), mesh=(-1, 1, 10**9)),
        "point count": lambda: ml.grid_problems(
            ml.Bethe(), beta=range(1, 999), U=range(999), mu=range(999)
        ),
    }
    for name, function in oversized_calls.items():
        start = time.perf_counter()
        try:
            function()
        except MLDMFTError:
            print(f"An excessive {name} is refused in {time.perf_counter() - start:.3f} s")
        else:
            raise AssertionError(f"{name} was not refused")


def measure_memory_growth(solve_count=10_000):
    from speed_cases import H_INT, make_impurity_solver

    solver = make_impurity_solver()
    resident_pages = []
    for count in 100, solve_count:
        for step in range(count):
            solver.solve(h_int=(1 + step / count) * H_INT / 2)
        resident_pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    megabytes = (resident_pages[1] - resident_pages[0]) * resource.getpagesize() / 2**20
    print(f"{solve_count:,} solves change the resident memory by {megabytes:+.1f} MB")


def measure_mpi_overhead():
    sys.path.insert(0, str(BENCHMARK_DIRECTORY.parent))
    from mpi_launch import mpirun

    for rank_count in 1, 2:
        process = mpirun(rank_count, sys.executable, "-c", MPI_SCRIPT, cwd=BENCHMARK_DIRECTORY)
        assert process.returncode == 0, process.stderr
        seconds = float(re.findall(r"seconds ([\d.]+)", process.stdout)[0])
        print(f"A warm solve under mpirun -n {rank_count}: {1e3 * seconds:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the Python rows whose name contains this")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--command", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        print_case_times(arguments.case[0], int(arguments.case[1]))
        return
    if arguments.command:
        print(json.dumps(run_process(*json.loads(arguments.command))))
        return
    with tempfile.TemporaryDirectory() as work_directory, chdir(work_directory):
        for scale in SCALES:
            os.mkdir(str(scale))
        measure_python_features(arguments.only)
        if not arguments.only:
            measure_commands()
            measure_refusals()
            measure_memory_growth()
            measure_mpi_overhead()


if __name__ == "__main__":
    main()
