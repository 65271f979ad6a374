"""What `convert-all` prints, and its two summaries."""

import csv
import io

from tf2torch.contracts.batch import FolderConversion, ModelOutcome
from tf2torch.reporting.html_report import render_page
from tf2torch.reporting.terminal import one_line, table

_COLUMNS = (
    *("model", "result", "error", "parameters", "lines", "seconds", "format"),
    *("folder", "cause", "models_with_this_cause", "message"),
)
MOST_CAUSES_PRINTED = 10


def progress_line(outcome: ModelOutcome, done: int, total: int) -> str:
    reused = " (unchanged)" if outcome.reused else ""
    return f"[{done}/{total}] {one_line(outcome.model)}: {outcome.result}{reused}"


def folder_summary(conversion: FolderConversion) -> str:
    counts = ", ".join(f"{n} {result}" for result, n in conversion.counts.items())
    lines = [f"Models: {counts}"]
    if causes := conversion.causes[:MOST_CAUSES_PRINTED]:
        lines += ["Causes, by the models that each blocks"]
        lines += table([[str(count), cause] for cause, count in causes])
    files = " and ".join(str(conversion.output / name) for name in SUMMARIES)
    return "\n".join([*lines, f"Wrote {files}"])


def summary_csv(conversion: FolderConversion) -> str:
    text, counts = io.StringIO(), dict(conversion.causes)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for model in conversion.models:
        causes = sorted(model.causes, key=lambda cause: -counts[cause])
        facts = vars(model) | {
            "error": None if model.error is None else float(f"{model.error:.2g}"),
            "cause": "; ".join(causes),
            "models_with_this_cause": counts[causes[0]] if causes else None,
            "message": " ".join(model.message.split()),
        }
        writer.writerow(_inert(facts[column]) for column in _COLUMNS)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe leads it."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def summary_html(conversion: FolderConversion) -> str:
    return render_page("summary.html.jinja", conversion=conversion)


SUMMARIES = {"summary.csv": summary_csv, "summary.html": summary_html}
