"""Tables and figures. They count rounds to the runs' own target, which a quick profile lowers."""

import math
from collections.abc import Iterable

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from fedreplay.analysis import plots
from fedreplay.analysis.crossing import rounds_to_reach
from fedreplay.analysis.reported import legend_of_both, reported_point
from fedreplay.analysis.statistics import estimate
from fedreplay.analysis.study import MissingRunsError, Study
from fedreplay.analysis.tables import shown

from .cells import CELLS, TABLE_1, TABLE_4, TARGET, Cell, rounds
from .claims import FACTOR

CONTROLS = {
    "e1_b10": "from 0 to 1",
    "rate_0.1": "from 0 to 1",
    "standardized_rate_0.1": "standardized",
}
# In which a trial must equal a cell's runs to be one of its own.
OF_A_CELL = [
    *("experiment", "dataset", "scaled_down", "stop_at"),
    *("local_epochs", "batch_size", "clients_per_round"),
]


def target(study: Study) -> float:
    return float(study.first("stop_at") or TARGET)


def heading(study: Study) -> str:
    return f"rounds to {100 * target(study):g}%"


def with_runs(study: Study, cells: Iterable[Cell]) -> list[Cell]:
    if found := [cell for cell in cells if study.has(cell.arm)]:
        return found
    raise MissingRunsError(study.experiment)


def rate(study: Study, arm: str) -> str:
    return f"{float(study.rows(arm)['lr'].iloc[0]):g}"


def in_words(counts: pd.Series) -> str:
    if short := int((counts == math.inf).sum()):
        return f"not reached by {short} of {plots.seeds(len(counts))}"
    return shown(estimate(counts))


def counts(study: Study) -> pd.DataFrame:
    """Our version of the paper's Tables 4 and 1, with the rate that tuning chose."""
    rows = [
        {
            "table": cell.table,
            "cell": cell.label,
            "the paper's rounds to 97%": cell.reported(study.experiment),
            f"{study.ours}: {heading(study)}": in_words(rounds(study, cell.arm, target(study))),
            "rate": rate(study, cell.arm),
        }
        for cell in with_runs(study, CELLS)
    ]
    return pd.DataFrame(rows)


def tuning(study: Study) -> pd.DataFrame:
    """The trials: each rate's rounds to the target on validation data, on the tuning seed. A
    trial is given only as many rounds as the best before it needed."""
    trials = study.results.runs.query("tuning == 'true'")

    def outcome(run: str, status: str) -> str:
        if status != "FINISHED":
            return "diverged"
        curve = study.results.curve(run)
        count = rounds_to_reach(curve, "val_accuracy", target(study))
        return f"{count:.1f}" if math.isfinite(count) else f"over {curve.index[-1]}"

    rows = []
    # That cell of Table 1 is in Table 4 too.
    for cell in with_runs(study, [cell for cell in CELLS if cell is not TABLE_1[10]]):
        own = trials.merge(study.rows(cell.arm).reindex(columns=OF_A_CELL).head(1))
        tried = {float(t.lr): outcome(t.run, t.status) for t in own.itertuples()}
        listed = "; ".join(f"{lr:g}: {tried[lr]}" for lr in sorted(tried))
        rows.append({"cell": cell.label, "rate": rate(study, cell.arm), "trials": listed})
    return pd.DataFrame(rows)


def controls(study: Study) -> pd.DataFrame:
    """The scale of the inputs, at E = 1 and B = 10. Only the first row's rate is tuned."""
    rows = [
        {
            "pixels": pixels,
            "rate": rate(study, arm),
            heading(study): in_words(rounds(study, arm, target(study))),
        }
        for arm, pixels in CONTROLS.items()
    ]
    return pd.DataFrame(rows)


def logarithmic(ax: Axes, label: str) -> None:
    ax.set(xscale="log", xlabel=label)
    ax.minorticks_off()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")


def beside_the_papers(study: Study) -> Figure:
    """Each seed's rounds, beside the paper's count and its band."""
    cells = with_runs(study, CELLS)
    figure, (ax,) = plots.panels(height=1.9 + 0.26 * len(cells))
    for place, cell in enumerate(cells):
        theirs, ours = cell.reported(study.experiment), rounds(study, cell.arm, target(study))
        low, high = theirs / FACTOR, theirs * FACTOR
        band = ax.barh(place, high - low, 0.7, low, color="0.88")
        star = reported_point(ax, theirs, place)
        look = plots.style(1, linestyle="", marker="o", alpha=0.7)
        (dots,) = ax.plot(ours, [place] * len(ours), **look)
    ax.set_yticks(range(len(cells)), [f"Table {cell.table}: {cell.label}" for cell in cells])
    ax.invert_yaxis()
    ax.use_sticky_edges = False
    logarithmic(ax, "rounds")
    ax.legend([dots], [f"a seed's {heading(study)}"])
    above = {"loc": "lower center", "bbox_to_anchor": (0.35, 1), "ncols": 3}
    legend_of_both(ax, {"rounds to 97%": star, "band": band[0]}, **above)
    return figure


def curves(study: Study) -> Figure:
    """The first seed's best test accuracy so far. A run ends at the target."""
    figure, axes = plots.panels(2, width=10, height=4)
    tables = {
        "Local work, at C = 0.1": [*TABLE_4.values()],
        "Clients, at E = 1, B = 10": [*TABLE_1.values()],
    }
    for ax, (title, cells) in zip(axes, tables.items(), strict=True):
        for index, cell in enumerate(with_runs(study, cells)):
            accuracy = study.metric(cell.arm, "test_accuracy").sort_index(axis="columns")
            best = 100 * accuracy.iloc[:, 0].dropna().cummax()
            ax.plot(best.index, best, label=cell.label, markevery=[-1], **plots.style(index))
        top = 100 * target(study)
        ax.set(title=title, ylim=(top - 17, top + 1.5))
        logarithmic(ax, "round")
        ax.legend(loc="lower right")
    axes[0].set_ylabel("best test accuracy so far, %")
    return figure


def remark(study: Study) -> str:
    if target(study) == TARGET:
        return ""
    each = (
        f"{cell.label}: {in_words(rounds(study, cell.arm, target(study)))}"
        for cell in TABLE_4.values()
        if study.has(cell.arm)
    )
    return f"These runs stop at another target. Their {heading(study)}: {'; '.join(each)}."
