"""The study of Arsenault, von Lilienfeld and Millis: its database, Figures 2 to 5, and its errors.

Each error is given for the paper's settings and for ours. It is that of the prediction from U, mu
and the lattice, with no step of the loop.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from triqs_mldmft import (
    ED,
    Cubic,
    LatticeProblem,
    Learned,
    Settings,
    build_database,
    grid_problems,
    solve_dmft,
)
from triqs_mldmft.ml import forest
from triqs_mldmft.predictor.descriptors import compute_classifier_features, compute_features
from triqs_mldmft.predictor.targets import evaluate_legendre_targets
from triqs_mldmft.predictor.training import Example, fit_phase

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--output", type=Path, default=Path(), help="a directory; the database in it is reused"
)
parser.add_argument(
    "--quick", action="store_true", help="a small database, from the learned solver"
)
arguments = parser.parse_args()
start_time = time.perf_counter()
rng = np.random.default_rng(0)

BETA = 62.0  # beta D is 51
RATIOS = (0, -0.1, -0.2, -0.3)
LATTICES = {ratio: Cubic.with_bandwidth(2, ratio) for ratio in RATIOS}
SETTINGS = {"paper's settings": Settings.paper(), "our default": Settings()}
LOW_INDICES = np.arange(int((4 * BETA / np.pi + 1) / 2))  # the frequencies up to 4
# Sizes of the learning sets, and how many are drawn of each.
DRAW_COUNTS = {30: 1, 60: 1} if arguments.quick else {250: 4, 500: 20, 1000: 2}

u = (
    np.array([0.64, 1.44, 2.08, 2.24, 3.68])
    if arguments.quick
    else np.round(0.16 * np.arange(1, 26), 2)
)
points = 4 if arguments.quick else 19
lattices = list(LATTICES.values())
problems = grid_problems(
    lattices, beta=BETA, U=u, density=np.round(np.linspace(0.6, 1.05, points), 3)
)
problems += grid_problems(
    lattices, beta=BETA, U=u[u > 1.9], density=[0.982, 0.988, 1.012, 1.018][:: 20 // points]
)
gap = np.linspace(-1, 1, points // 2 + 1)
problems += [
    LatticeProblem(a, BETA, x, mu=x / 2 + s * (x / 2 - 0.98))
    for a in lattices
    for x in u[u > 2.2]
    for s in gap
]
method = Learned() if arguments.quick else ED(n_bath=6)
results = [
    result
    for result in build_database(arguments.output / "study.h5", problems, method=method)
    if result.converged
]
is_metal = np.array([result.phase == "metal" for result in results])
critical = is_metal & np.array(
    [result.problem.u > 1.9 and abs(result.density - 1) < 0.02 for result in results]
)
metals = np.flatnonzero(is_metal)
insulators = np.flatnonzero(~is_metal)
print(
    f"{len(results)} solutions: {np.mean(~is_metal):.0%} insulators, "
    f"{critical.mean():.0%} metals near the transition"
)


def compute_parabolic_z(sigma_iw):
    """Return the paper's Z, from a parabola through Im Sigma at the three lowest frequencies.

    It is 0 where the slope at w = 0 is positive. The package's own Z uses the first frequency only.
    """
    frequencies = np.array([1, 3, 5]) * np.pi / BETA
    slope = np.polynomial.polynomial.polyfit(frequencies, sigma_iw[:3].imag, 2)[1]
    return 1 / (1 - slope) if slope <= 0 else 0.0


def predict_observables(regression, example, exact):
    """Return Z, the density and G; with the paper's settings, from the Legendre coefficients."""
    regressed = regression.predict_targets(example.model, shift=example.shift)
    unit = exact.problem.lattice.D
    if regression.settings.targets == "legendre":
        green, sigma, _ = evaluate_legendre_targets(regressed.values, LOW_INDICES)
        return compute_parabolic_z(sigma * unit), 1 + regressed.doping, green / unit
    result = regression.make_result(exact.problem.at_mu(exact.mu), example.model, regressed)
    return compute_parabolic_z(result.sigma_iw), result.density, result.g_iw[LOW_INDICES]


def compute_errors(regression, examples, indices):
    """Yield the relative errors of Z, the density and G. The first is NaN where Z is 0."""
    for index in indices:
        exact = results[index]
        z, density, green = predict_observables(regression, examples[index], exact)
        exact_z = compute_parabolic_z(exact.sigma_iw)
        error_z = abs(z / exact_z - 1) if exact_z else np.nan
        yield (
            error_z,
            abs(density / exact.density - 1),
            np.abs(green / exact.g_iw[LOW_INDICES] - 1).mean(),
        )


def summarise_errors(rows):
    return 100 * np.array([*np.nanmedian(rows, axis=0)[:2], np.mean(rows, axis=0)[2]])


def score_classifiers(examples, settings):
    if settings.descriptor == "band":
        features = [compute_classifier_features(e.model, e.shift) for e in examples]
    else:
        features = [
            compute_features(settings.descriptor, "metal", e.model, e.shift)[0] for e in examples
        ]
    network = MLPClassifier(hidden_layer_sizes=(40,), solver="lbfgs", max_iter=2000, random_state=0)
    folds = StratifiedKFold(3 if arguments.quick else 10, shuffle=True, random_state=0)
    cells = {}
    for name, classifier in {
        "forest": forest.make_classifier(),
        "network": network,
        "SVM": SVC(C=100),
    }.items():
        is_correct = (
            cross_val_predict(
                make_pipeline(StandardScaler(), classifier), features, is_metal, cv=folds
            )
            == is_metal
        )
        cells[f"Classifier, {name}: all (near the transition)"] = (
            f"{is_correct.mean():.2%} ({is_correct[critical].mean():.1%})"
        )
    return cells


def select_curve(indices, x, ratio):
    return [
        i
        for i in indices
        if results[i].problem.u == x and results[i].problem.lattice == LATTICES[ratio]
    ]


def find_nearest(indices, x, ratio, density):
    return min(select_curve(indices, x, ratio), key=lambda i: abs(results[i].density - density))


CURVES = {2: [(0.64, -0.3), (1.44, -0.1), (2.08, 0)], 3: [(0.64, -0.2), (1.44, 0), (2.08, -0.1)]}
unseen = solve_dmft(
    LatticeProblem(Cubic.with_bandwidth(2, -0.16), BETA, 2, density=0.85), method, tolerance=2e-5
)
shown = {"4a": find_nearest(metals, 2.24, 0, 0.92), "4b": find_nearest(insulators, 3.68, -0.2, 1)}
figure = Figure((13, 10), layout="constrained")
axes = dict(
    zip(["2", "3", "5", "4a", "4b", "4c", "2i", "3i"], figure.subplots(3, 3).flat, strict=False)
)
figure.axes[-1].remove()
table = {}
w = unseen.problem.iw[LOW_INDICES].imag

for (name, settings), marker in zip(SETTINGS.items(), "x+", strict=True):
    examples = [Example.from_result(result, settings) for result in results]
    cells = score_classifiers(examples, settings)
    curve = {}
    style = {"marker": marker, "linestyle": "", "color": f"C{len(table)}"}

    def fit_subset(indices, template=None, examples=examples, settings=settings):
        return fit_phase([examples[i] for i in indices], settings, 0, template)

    # Each learning set has its own tuning, and is tested on 50 other metals.
    for size, draw_count in DRAW_COUNTS.items():
        orders = [rng.permutation(metals) for _ in range(draw_count)]
        curve[size] = summarise_errors(
            [
                row
                for o in orders
                for row in compute_errors(fit_subset(o[:size]), examples, o[size : size + 50])
            ]
        )
    # With all examples: 50 metals are held out together, where the paper holds out one.
    orders = [rng.permutation(metals) for _ in range(1 if arguments.quick else 4)]
    left_out = 10 if arguments.quick else 50
    curve[len(metals)] = summarise_errors(
        [
            row
            for o in orders
            for row in compute_errors(fit_subset(o[left_out:]), examples, o[:left_out])
        ]
    )
    small = curve[sorted(DRAW_COUNTS)[1]]
    full = curve[len(metals)]
    full_model = fit_subset(metals)
    green = predict_observables(full_model, Example.from_result(unseen, settings), unseen)[2]
    unseen_error = np.abs(green - unseen.g_iw[LOW_INDICES]).max() / np.abs(unseen.g_iw).max()
    table[name] = cells | {
        "Median relative error of Z, 500 and all": f"{small[0]:.2g} %, {full[0]:.2g} %",
        "Median relative error of the density, 500": f"{small[1]:.2g} %",
        "Average relative error of G, 500": f"{small[2]:.2g} %",
        "Error of G for the unseen t'/t = -0.16": f"{unseen_error:.1e}",
    }
    axes["5"].plot(w, green.imag, label=name, **style)
    for key, index in shown.items():
        pool = metals if is_metal[index] else insulators
        axes[key].plot(
            w,
            predict_observables(fit_subset(pool[pool != index]), examples[index], results[index])[
                2
            ].imag,
            **style,
        )
    for number, pairs in CURVES.items():
        drawn = [i for pair in pairs for i in select_curve(metals, *pair)]
        for part in drawn[::2], drawn[1::2]:  # each drawn point is predicted without itself
            regression = fit_subset(np.setdiff1d(metals, part), full_model)
            x = [results[i].density if number == 2 else results[i].mu for i in part]
            axes[str(number)].plot(
                x,
                [
                    predict_observables(regression, examples[i], results[i])[number - 2]
                    for i in part
                ],
                **style,
            )
    for column, key in enumerate(["2i", "3i", "4c"]):
        axes[key].semilogy(
            list(curve), [row[column] for row in curve.values()], **style | {"linestyle": "-"}
        )

for number, pairs in CURVES.items():
    for (x, ratio), dashes in zip(pairs, ("-", "--", ":"), strict=True):
        line = sorted(
            (results[i] for i in select_curve(metals, x, ratio)), key=lambda result: result.mu
        )
        xy = np.transpose(
            [
                (r.density, compute_parabolic_z(r.sigma_iw)) if number == 2 else (r.mu, r.density)
                for r in line
            ]
        )
        axes[str(number)].plot(
            *xy, dashes, color="grey", zorder=0, label=f"U = {x}, t'/t = {ratio}"
        )
    axes[str(number)].legend(frameon=False, fontsize=8)
for key, exact in ({key: results[index] for key, index in shown.items()} | {"5": unseen}).items():
    axes[key].plot(w, exact.g_iw[LOW_INDICES].imag, color="grey", zorder=0, label="ED")
    title = f"Fig. {key}: U = {exact.problem.u}, n = {exact.density:.2f}"
    axes[key].set(
        xlabel=r"$\omega_n$",
        ylabel=r"Im $G(i\omega_n)$",
        title=title + ", unseen lattice" * (key == "5"),
    )
axes["5"].legend(frameon=False)
axes["2"].set(xlabel="density", ylabel="Z", title="Fig. 2")
axes["3"].set(xlabel=r"$\mu$", ylabel="density", title="Fig. 3")
for key, quantity in {"2i": "median, Z", "3i": "median, density", "4c": "average, G"}.items():
    axes[key].set(
        xlabel="size of the learning set",
        ylabel="relative error (%)",
        title=f"Fig. {key.replace('i', ' inset')}: {quantity}",
    )
figure.savefig(arguments.output / "prediction_study.png", dpi=80)

print("| Figure |", " | ".join(table), "|\n|---|---|---|")
for row in table["our default"]:
    print(f"| {row} |", " | ".join(column[row] for column in table.values()), "|")
print(f"{time.perf_counter() - start_time:.0f} s")
