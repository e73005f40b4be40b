"""The command: python -m bench --help."""

import json
import platform
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import llvmlite.binding
from tqdm import tqdm

from jitcore.target import usable_processors

from . import report
from .contenders import DEFAULTS, NAMES, OURS, entrants
from .race import race, warm_up
from .studies import STUDIES
from .summary import summarize
from .workers import end_workers_on_exit
from .workloads import ARRAY_CLASSES, CLASSES, DTYPES, SIZES, WORKLOADS, Case
from .workloads.models import MANIFEST

FOLDER = Path(__file__).parents[1] / ".bench"


def select(classes, names, sizes, dtypes, device):
    """By size first, so that cases which are prepared together take about as long."""
    return [
        Case(name, size, dtype, device)
        for size in sizes
        for name, workload in WORKLOADS.items()
        if workload.category in classes and size in workload.extents and any(part in name for part in names)
        for dtype in workload.dtypes
        if dtype in dtypes or dtype not in DTYPES or workload.category == "latency"
    ]


def probes_for(cases):
    """Bandwidth is measured at each size, and peak arithmetic at the large one."""
    cases = [case for case in cases if case.size in ("cache", "large")]
    if not cases:
        return []
    device, dtypes = cases[0].device, {"float32", *(case.dtype for case in cases)}
    sizes = sorted({case.size for case in cases})
    bandwidth = select(["probes"], ["update", "read"], sizes, dtypes, device)
    return bandwidth + select(["probes"], ["arithmetic"], ["large"], dtypes, device)


def row_of(case, touched, entries):
    return {
        "name": case.name,
        "class": case.workload.category,
        "size": case.size,
        "dtype": case.dtype,
        "extents": list(case.extents),
        "bytes": touched if isinstance(touched, int) else None,
        "operations": case.operations,
        "entries": entries,
    }


def stored_peers(stored, case, names):
    wanted = [case.name, case.size, case.dtype, list(case.extents)]
    rows = (
        row for row in stored["rows"] if [row[key] for key in ("name", "size", "dtype", "extents")] == wanted
    )
    entries = next(rows, {"entries": {}})["entries"]
    missing = {"status": "not stored", "reason": "the stored run has no such case"}
    return {name: entries.get(name, missing) for name in entrants(names, case.workload) if name not in OURS}


def run_cases(cases, names, results, options):
    """Adds a row for each case, and yields after each."""
    stored, timed = options.peers_from and json.loads(options.peers_from.read_text()), names
    if stored:
        timed = [name for name in names if name in OURS]
        results["rows"] += [row for row in stored["rows"] if row["class"] == "probes"]
        results["versions"] |= stored["versions"]
        results["machine"]["peers and floors"] = f"from an earlier run, {options.peers_from.name}"
    elif options.floors and not options.check:
        cases = probes_for(cases) + cases
    touched = warm_up(cases, timed, options)
    for case, entries in tqdm(
        race(cases, timed, options, results["versions"]), total=len(cases), leave=False
    ):
        entries |= stored_peers(stored, case, names) if stored else {}
        results["rows"].append(row_of(case, touched[case], entries))
        summarize(results)
        tqdm.write(report.line(results["rows"][-1]))
        yield


def run_studies(studies, cases, ours, results, options):
    for study in studies:
        for row in tqdm(STUDIES[study](cases, ours, options), desc=study, leave=False):
            results["studies"].setdefault(study, []).append(row)
            tqdm.write("  ".join(f"{title}: {report.cell(value)}" for title, value in row.items()))
            yield


def save(results, folder):
    partial = folder / "results.partial"
    partial.write_text(json.dumps(results))
    partial.replace(folder / "results.json")
    (folder / "results.md").write_text(report.markdown(results))


def _several(name, key, choices, text):
    return click.option(name, key, multiple=True, type=click.Choice(choices), help=text)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@_several(
    "--class", "classes", ["arrays", *CLASSES, *STUDIES], "A class or a study; arrays is the first seven."
)
@_several("--size", "sizes", SIZES, "On a GPU, tiny and large unless given.")
@_several("--dtype", "dtypes", DTYPES, "On a GPU and in the studies, float32 unless given.")
@_several("--contender", "contenders", NAMES, "Only these, instead of the device's usual ones.")
@_several("--also", "also", NAMES, "These too.")
@click.option("--device", type=click.Choice(list(DEFAULTS)), default="cpu")
@click.option(
    "--peers-from", type=click.Path(True, path_type=Path), help="Time only ours, against this JSON."
)
@click.option("--floors/--no-floors", default=True, help="Measure bandwidth and peak arithmetic.")
@click.option("--check", is_flag=True, help="Compile and check, which fills the caches, but time nothing.")
@click.option("--out", type=click.Path(path_type=Path), help="Default: .bench/results, or .bench/retimed.")
@click.option("--cache", type=click.Path(path_type=Path), default=FOLDER / "cache", help="Holds logs too.")
@click.option("--jobs", type=click.IntRange(1), default=usable_processors(), help="How many prepare at once.")
@click.option("--timeout", type=float, help="Seconds for one request: 300, or 45 on a GPU.")
def main(names, classes, sizes, dtypes, contenders, also, **options):
    """Times the workloads whose names contain one of NAMES. An option can be given several times.

    With no filter, everything runs on a CPU, and the array suite on a GPU. Exits with 1 if ours fails a case.
    """
    options = SimpleNamespace(**options)
    is_gpu, is_filtered = (
        options.device == "gpu",
        names or sizes or dtypes or options.check or options.peers_from,
    )
    options.timeout, options.cache = options.timeout or (45 if is_gpu else 300), options.cache.resolve()
    options.out = options.out or FOLDER / ("retimed" if options.peers_from else "results")
    if options.peers_from and options.peers_from.resolve() == options.out.resolve() / "results.json":
        raise click.UsageError("--out would overwrite the file that --peers-from names")
    if "models" in classes and not MANIFEST.exists():
        raise click.UsageError(f"there is no {MANIFEST}; set JITCORE_MODELS to the model corpus")
    if not classes:
        classes = ARRAY_CLASSES if is_gpu and not names else CLASSES if is_filtered else (*CLASSES, *STUDIES)
    classes = (*classes, *ARRAY_CLASSES) if "arrays" in classes else classes
    names, entered = names or [""], list(dict.fromkeys([*(contenders or DEFAULTS[options.device]), *also]))
    sizes = sizes or [*(("tiny", "large") if is_gpu else SIZES), *([] if dtypes else ["own"])]
    cases = select(classes, names, sizes, dtypes or DTYPES[: 1 if is_gpu else 2], options.device)
    studies, ours = [name for name in STUDIES if name in classes], [name for name in entered if name in OURS]
    if not cases and not studies:
        raise click.UsageError("no workload matches these filters")
    if studies and not ours:
        raise click.UsageError(f"{studies[0]} needs one of our contenders: {', '.join(OURS)}")

    machine = {
        "command": " ".join(["python -m bench", *sys.argv[1:]]),
        "device": options.device,
        "processor": f"{llvmlite.binding.get_host_cpu_name()}, {usable_processors()} usable",
        "python": platform.python_version(),
        "model corpus": "found" if MANIFEST.exists() else "not found",
    }
    results = {"machine": machine, "versions": {}, "rows": [], "studies": {}, "limits": {}, "means": {}}
    end_workers_on_exit()
    options.out.mkdir(parents=True, exist_ok=True)
    for _ in run_cases(cases, entered, results, options):
        save(results, options.out)
    if results["means"] and not options.check:
        report.chart(results, ours[0], options.out / "results.png")
        click.echo(report.means_table(results))
    large = select(ARRAY_CLASSES, names, ["large"], dtypes or DTYPES[:1], options.device)
    for _ in run_studies(studies, large, ours and ours[0], results, options):
        save(results, options.out)
    click.echo(f"The results are in {options.out}, and each contender's log is in {options.cache}.")
    sys.exit(any("status" in row["entries"].get(name, {}) for row in results["rows"] for name in ours))


if __name__ == "__main__":
    main()
