"""The results as Markdown and as a chart."""

from .summary import LOSS, group_of

STUDY_TITLES = {
    "startup": "Import and first calls",
    "memory": "Peak memory beyond the arguments",
    "growth": "Ten times the large size",
    "scaling": "Scaling over physical cores",
}
# What a large case is meant to reach, in bytes touched or else in operations.
LARGE = {"cpu": (100e6, 2e9), "gpu": (500e6, 10e9)}
_LIMITS = {
    "cache": "GB/s in the cache",
    "large": "GB/s from memory",
    "float32": "GFLOP/s in float32",
    "float64": "GFLOP/s in float64",
}


def cell(value):
    if isinstance(value, float):
        return (
            f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
        )
    return "" if value is None else str(value).replace("|", "\\|")


def table(rows):
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, ["---"] * len(titles), *([cell(row.get(title)) for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _percent(share):
    return share and 100 * share


def _microseconds(entry):
    return entry["seconds"] * 1e6 if "seconds" in entry else entry.get("status", "right")


def _label(row):
    return row["name"] if row["dtype"] == "own" else f"{row['name']} {row['dtype']}"


def line(row):
    """One row, for the terminal."""
    scores = [item for item in row["scores"].values() if item["ratio"]]
    verdict = ", ".join(f"{item['ratio']:5.2f}x {item['rival']}" for item in scores)
    floor = "".join(f" {item['of_floor']:4.0%} of floor" for item in scores[:1] if item["of_floor"])
    entries = {name: entry for name, entry in row["entries"].items() if entry.get("status") != "unsuited"}
    times = "  ".join(f"{name} {cell(_microseconds(entry))}" for name, entry in entries.items())
    return f"{_label(row):28} {row['size']:5} {verdict:14}{floor:14}  {times}"


def means_table(results):
    return table(
        [
            {
                "Ours": name,
                "Group": group,
                "Cases": means["cases"],
                "Without a ratio": means["without_ratio"],
                "Ratio, geometric mean": means["ratio"],
                "Worst": means["worst"],
                f"Under {LOSS}": means["losses"],
                "Of floor, %": _percent(means["of_floor"]),
                "At floor": means["finished"],
            }
            for name, groups in results["means"].items()
            for group, means in groups.items()
        ]
    )


def _timing_row(row):
    cells = {"Workload": _label(row), "Extents": " x ".join(map(str, row["extents"]))}
    cells |= {name: _microseconds(entry) for name, entry in row["entries"].items()}
    for name, score in row["scores"].items():
        whose = f" ({name})" if len(row["scores"]) > 1 else ""
        first_call = row["entries"][name].get("first_call")
        cells[f"Fastest peer{whose}"], cells[f"Ratio{whose}"] = score["rival"], score["ratio"]
        cells[f"Of floor{whose}, %"] = _percent(score["of_floor"])
        cells[f"First call{whose}, ms"] = first_call and 1e3 * first_call
    return cells


def _absences(rows):
    cases = {}
    for row in rows:
        for name, entry in row["entries"].items():
            if reason := entry.get("reason") or entry.get("note"):
                key = name, entry.get("status", "one form failed"), reason
                cases.setdefault(key, {})[row["name"]] = None
    return [
        {"Contender": name, "Status": status, "Reason": reason, "Workloads": ", ".join(names)}
        for (name, status, reason), names in sorted(cases.items())
    ]


def _grouped(rows):
    groups = {}
    for row in rows:
        groups.setdefault(group_of(row), []).append(row)
    return groups


def _undersized(results):
    touched, operations = LARGE[results["machine"]["device"]]
    large = _grouped(results["rows"]).get("arrays, large", [])
    names = {row["name"] for row in large if (row["bytes"] or 0) < touched and row["operations"] < operations}
    limit = f"{touched / 1e6:g} MB and {operations / 1e9:g} GFLOP"
    return [f"Large cases under both {limit}, for NumPy's sake: {', '.join(sorted(names))}."] if names else []


def markdown(results):
    facts = {**results["machine"], **results["versions"]}
    facts |= {_LIMITS[key]: rate / 1e9 for key, rate in results["limits"].items()}
    parts = ["# Benchmarks", "\n".join(f"- {key}: {cell(value)}" for key, value in facts.items())]
    if results["means"]:
        parts += ["## Means", "A ratio is the fastest peer's time over ours.", means_table(results)]
        parts += _undersized(results)
    for group, rows in _grouped(results["rows"]).items():
        parts += [f"## {group.capitalize()}", "Microseconds per call.", table([*map(_timing_row, rows)])]
    for study, rows in results["studies"].items():
        parts += [f"## {STUDY_TITLES[study]}", table(rows)]
    if absences := _absences(results["rows"]):
        parts += ["## What has no time, and why", table(absences)]
    return "\n\n".join(parts) + "\n"


def chart(results, ours, path):
    """A column for each group: the ratios to the fastest peer, and beside them the shares of the floor."""
    from matplotlib.figure import Figure

    groups = _grouped(row for row in results["rows"] if row["class"] != "probes")
    height = 1.5 + 0.17 * max(map(len, groups.values()))
    figure = Figure((6.5 * len(groups), height), layout="constrained")
    panels = iter(figure.subplots(1, 2 * len(groups), width_ratios=[3, 1] * len(groups)))
    for group, rows in groups.items():
        rows = sorted(rows, key=lambda row: row["scores"][ours]["ratio"] or 0)
        scores, ratios, floors = [row["scores"][ours] for row in rows], next(panels), next(panels)
        values, places = [item["ratio"] or 1 for item in scores], range(len(rows))
        colours = ["#d55e00" if value < LOSS else "#999999" if value < 2 else "#0072b2" for value in values]
        bars = ratios.barh(places, [value - 1 for value in values], left=1, color=colours)
        labels = [f"{item['ratio']:.2f} {item['rival']}" if item["ratio"] else "no ratio" for item in scores]
        ratios.bar_label(bars, labels, padding=2, fontsize=6)
        ratios.axvline(2, color="black", linewidth=0.5, linestyle="--")
        ratios.set_xscale("log", base=2)
        ratios.xaxis.set_major_formatter("{x:g}")
        ratios.set_yticks(places, [*map(_label, rows)], fontsize=7)
        ratios.set(
            xlim=(min(*values, 1) / 3, max(*values, 2) * 3), xlabel=f"fastest peer's time over {ours}'s"
        )
        ratios.set_title(f"{group}: geometric mean {cell(results['means'][ours][group]['ratio'])}")
        shares = [_percent(item["of_floor"]) or 0 for item in scores]
        floors.barh(places, shares, color="#009e73")
        floors.set(xlim=(0, 100), yticks=[], xlabel="% of floor", visible=any(shares))
        for panel in ratios, floors:
            panel.set_ylim(-1, len(rows))
    figure.savefig(path, dpi=110)
