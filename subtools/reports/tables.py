"""Metrics and results as text and tables, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from subtools.errors import counted
from subtools.metrics.intervals import CONFIDENCE
from subtools.reports.task_results import results_text
from subtools.reports.text_table import aligned

Record = Mapping[str, Any]  # from `measures.measure`, or a results.json


def shown(record: Record, name: str, digits: int) -> str:
    """A metric with its interval, if it has one."""
    if record.get(name) is None:
        return "-"
    low, high = record.get(f"{name}_interval", (None, None))
    return f"{record[name]:.{digits}f}" + ("" if low is None else f" [{low:.{digits}f}, {high:.{digits}f}]")


def metrics_text(record: Record) -> str:
    """The metrics of one score list, a line for each."""
    lines = [
        f"trials   {record['targets']:,} targets, {record['nontargets']:,} non-targets",
        f"EER %    {shown(record, 'eer', 3)}  (threshold {record['eer_threshold']:.5g})",
    ]
    for name in ("min_dcf", "act_dcf"):
        for point in record["dcf"]:
            setting = ", ".join(f"{key} {point[key]:g}" for key in ("p_target", "c_miss", "c_fa"))
            lines.append(f"{name[:3]}DCF   {shown(point, name, 4)}  ({setting})")
    titles = {"cllr": "Cllr", "min_cllr": "minCllr", "cavg": "Cavg", "min_cavg": "minCavg"}
    lines += [f"{title:<9}{shown(record, name, 4)}" for name, title in titles.items() if name in record]
    if matrix := record.get("confusion"):
        rows = [["true \\ taken", *matrix], *([name, *map(str, row.values())] for name, row in matrix.items())]
        lines += [f"accuracy {record['accuracy']:.2f}%", "", *aligned(rows), ""]
    if "threshold" in record:
        rates = f"{record['misses']:.3f}% misses, {record['false_accepts']:.3f}% false accepts"
        lines.append(f"errors   {rates}  (threshold {record['threshold']:g})")
    return "\n".join(lines)


def results_table(results: Sequence[Record]) -> list[list[str]]:
    """A heading, and a row for each result. Columns that would say nothing are left out."""
    measured = [result for result in results if "eer" in result]
    names = [name for name in ("trials", "system") if len({result[name] for result in results}) > 1]
    calibrated = any(result["calibrated"] for result in measured)
    kinds = ("min_dcf", "act_dcf") if calibrated else ("min_dcf",)
    cllrs = {"cllr": "Cllr", "min_cllr": "minCllr"} if calibrated else {"min_cllr": "minCllr"}
    costs = [f"{kind[:3]}DCF p={point['p_target']:g}" for point in measured[0]["dcf"] for kind in kinds]
    rows = [[*names, "back end", "EER %", *costs, *cllrs.values()]]
    for result in results:
        cells = [result[name] for name in (*names, "backend")]
        if "eer" in result:
            cells += [shown(result, "eer", 2), *(shown(point, kind, 3) for point in result["dcf"] for kind in kinds)]
            cells += [shown(result, name, 3) for name in cllrs]
        else:
            cells.append(f"not fitted: {result['error']}")
        rows.append(cells)
    return rows


def saved_results_text(record: Record, path: Path) -> str:
    """The results.json at `path`, of any task."""
    if "task" in record:
        return f"{results_text(record)}\nThey are saved in {path}."
    return speaker_results_text(record, path)


def speaker_results_text(record: Record, path: Path) -> str:
    """The results.json at `path`: the back ends that were tried, the headline EER, and where the files lie."""
    rows, first = results_table(record["results"]), record["results"][0]
    lines = ["", *aligned(rows)]
    if "eer_interval" in first:
        lines.append(f"In brackets: {CONFIDENCE}% intervals, from resampling the {first['speakers']} test speakers.")
    if first["left_out"]:
        lines.append(f"Left out: {counted(first['left_out'], 'trial')} of utterances that were skipped.")
    lines += [f"Caution: {caution}." for caution in first.get("cautions", ())]
    speech = " of synthetic speech, which says nothing about real voices" if record["synthetic"] else ""
    lines += ["", f"EER {record['eer']:.2f}% on {counted(first['targets'] + first['nontargets'], 'trial')}{speech}"]
    lines += record.get("notes", ())
    lines += [f"Results: {path}", f"Report:  {path.with_name('report.html')}", f"Model:   {record['model']}"]
    return "\n".join(lines)
