"""Rewrites the tables of docs/estimators.md from the registry and, given games, measures and plots them."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from apportion.games.aggregators import ESTIMANDS, SEMIVALUES
from apportion.games.registry import describe_estimators, estimators
from bench.estimators_games import geometric_mean, load_tables, ours, players, trials

PAGE = Path(__file__).parents[1] / "docs" / "estimators.md"
CLAIMS = ("adaptive", "consistent", "unbiased", "error_bound", "intervals")
FAMILIES = {tuple(ESTIMANDS): "all", SEMIVALUES: "all but owen"}
PER_PLAYER = (4, 8, 16, 32, 64, 128)
PANELS = {
    "Marginal contributions": ("marginal",),
    "Coalitions and complements": ("coalition", "complementary"),
    "Regression and others": ("regression", "combined", "other"),
}


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def heading(claim):
    return claim.replace("_", " ").capitalize()


def allowed(option):
    if option["bounds"]:
        return "{:g} to {:g}".format(*option["bounds"])
    if option["type"] == "string" and not option["choices"]:
        return "Text"
    return ", ".join(f"`{choice}`" for choice in option["choices"] or ("true", "false"))


def registry_tables():
    described, takers = describe_estimators(), {}
    for one in described:
        for name, option in one["options"].items():
            default = "none" if option["default"] is None else f"`{str(option['default']).lower()}`"
            row = (f"`{name}`", default, allowed(option), option["description"])
            takers.setdefault(row, []).append(f"`{one['name']}`")
    return {
        "methods": table(
            ["`estimator`", "Family", "Method"],
            [[f"`{one['name']}`", one["family"], one["summary"]] for one in described],
        ),
        "properties": table(
            ["`estimator`", *map(heading, CLAIMS), "Space", "Minimum budget", "Most players", "Estimands"],
            [
                [
                    f"`{one['name']}`",
                    *("yes" if one[claim] else "no" for claim in CLAIMS),
                    one["space"],
                    one["minimum_budget"],
                    str(one["maximum_players"] or ""),
                    FAMILIES.get(tuple(one["estimands"]), ", ".join(one["estimands"])),
                ]
                for one in described
            ],
        ),
        "options": table(
            ["Option", "Default", "Allowed", "Meaning", "Estimators"],
            [[*row, ", ".join(names)] for row, names in takers.items()],
        ),
    }


def with_tables(page, tables):
    """Each table stands between `<!-- NAME -->` and `<!-- end -->`."""
    for name, text in tables.items():
        start = page.index("\n", page.index(f"<!-- {name} -->")) + 1
        page = page[:start] + text + page[page.index("<!-- end -->", start) :]
    return page


def measure(name, tables, seeds):
    """Error and coverage by evaluations per player, at the budgets that every game allows."""
    curve = {}
    for per_player in PER_PLAYER:
        runs = [
            trials(ours(name), one, "shapley", per_player * players(one), seeds) for one in tables.values()
        ]
        if all(run is not None for run in runs):
            errors, _, coverage = np.mean(runs, axis=1).T
            curve[per_player] = geometric_mean(errors), coverage.mean()
    return curve


def plot(curves):
    figure = Figure(figsize=(13, 5), layout="constrained")
    for axes, (title, families) in zip(figure.subplots(1, 3, sharey=True), PANELS.items(), strict=True):
        shown = [name for name in curves if estimators()[name].family in families]
        for name, marker in zip(shown, "osD^v<>PX*h", strict=False):
            errors = [error for error, _ in curves[name].values()]
            axes.loglog(list(curves[name]), errors, marker=marker, markersize=4, linewidth=1.2, label=name)
        axes.set(title=title, xlabel="Evaluations per player", xlim=(3.6, 142))
        axes.set_xticks(PER_PLAYER, map(str, PER_PLAYER))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left", frameon=False, fontsize=9)
    figure.axes[0].set_ylabel("Relative squared error of Shapley values")
    (PAGE.parent / "images").mkdir(exist_ok=True)
    figure.savefig(PAGE.parent / "images" / "estimators.png", dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=6)
    args = parser.parse_args()
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), registry_tables()), encoding="utf-8")
    if args.games:
        games, curves = load_tables(args.games), {}
        print(f"Error (coverage) at {PER_PLAYER} evaluations per player")
        for one in estimators().values():
            if "shapley" in one.estimands and one.family not in ("exact", "surrogate"):
                curve = curves[one.name] = measure(one.name, games, args.seeds)
                cells = ("{:.4f} ({:.3f})".format(*curve[k]) if k in curve else "" for k in PER_PLAYER)
                print(f"{one.name:18}" + "".join(f"{cell:17}" for cell in cells), flush=True)
        plot(curves)


if __name__ == "__main__":
    main()
