"""From times to ratios: against the fastest peer, against the floor, and their geometric means."""

import statistics

from .contenders import OURS
from .workloads import ARRAY_CLASSES

# A workload this near its floor is finished, and one under this ratio is a loss.
FINISHED, LOSS = 0.85, 0.9


def times_of(row):
    return {name: entry["seconds"] for name, entry in row["entries"].items() if "seconds" in entry}


def limits(rows):
    """The best rates on the probes: bytes a second for each size, and operations a second for each dtype."""
    rates = {}
    for row in rows:
        if row["class"] == "probes" and (times := times_of(row)):
            is_arithmetic = row["name"] == "probe_arithmetic"
            key, amount = (row["dtype"], row["operations"]) if is_arithmetic else (row["size"], row["bytes"])
            rates[key] = max(rates.get(key, 0), amount / min(times.values()))
    return rates


def _floor(row, rates):
    peak = rates.get("float64" if row["dtype"] == "float64" else "float32")
    if peak and row["size"] in rates and row["bytes"]:
        return max(row["bytes"] / rates[row["size"]], row["operations"] / peak)
    return None


def _rivals(ours, times):
    """Automatic placement is held against the two fixed ones, and our Numba backend against Numba."""
    special = {"auto": ("llvm", "opencl-host"), "jitcore-numba": ("numba",)}.get(ours)
    return [name for name in times if (name in special if special else name not in OURS)]


def score(row, ours, rates):
    times, floor = times_of(row), _floor(row, rates)
    rival, mine = min(_rivals(ours, times), key=times.get, default=None), times.get(ours)
    return {
        "rival": rival,
        "ratio": times[rival] / mine if rival and mine else None,
        "floor": floor,
        "of_floor": floor / mine if floor and mine else None,
    }


def group_of(row):
    kind = "arrays" if row["class"] in ARRAY_CLASSES else row["class"]
    return f"{kind}, {row['size']}" if kind in ("arrays", "unseen") else kind


def _mean(values):
    values = [value for value in values if value]
    return statistics.geometric_mean(values) if values else None


def _means(rows, ours):
    scores = [row["scores"][ours] for row in rows]
    ratios = [item["ratio"] for item in scores if item["ratio"]]
    return {
        "cases": len(rows),
        "without_ratio": len(rows) - len(ratios),
        "ratio": _mean(ratios),
        "worst": min(ratios, default=None),
        "losses": sum(ratio < LOSS for ratio in ratios),
        "of_floor": _mean(item["of_floor"] for item in scores),
        "finished": sum((item["of_floor"] or 0) >= FINISHED for item in scores),
    }


def summarize(results):
    """Adds the limits, each row's scores, and the means of each group for each of our contenders."""
    rates = results["limits"] = limits(results["rows"])
    groups = {}
    for row in results["rows"]:
        row["scores"] = {name: score(row, name, rates) for name in row["entries"] if name in OURS}
        for name in row["scores"] if row["class"] != "probes" else ():
            groups.setdefault(name, {}).setdefault(group_of(row), []).append(row)
    results["means"] = {
        name: {group: _means(rows, name) for group, rows in named.items()} for name, named in groups.items()
    }
