"""A paper's page: every claim, table and figure, for a reader who does not know the paper."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fedreplay.analysis.claims import FLAT, SIGNIFICANCE, Judgement
from fedreplay.analysis.exhibits import (
    Block,
    Exhibit,
    caption_of,
    judged_table,
    possible,
    shown_numbers,
)
from fedreplay.analysis.replication import Replication
from fedreplay.analysis.study import DECIDING_SEEDS, Study
from fedreplay.analysis.tables import markdown, markdown_text

READING = f"""\
- A seed is one repetition of a run, with other random draws. ± and the shaded bands of a figure \
are 95% intervals over seeds. Points are percentage points. Fewer than {DECIDING_SEEDS} seeds \
decide nothing.
- A number is reproduced if our interval lies inside a band around the paper's value, and not \
reproduced if it lies wholly outside. Otherwise it is undecided.
- A claim that one thing exceeds another is judged by our *gap* between the two, seed by seed. It \
is reproduced if the gap is significantly positive, and not reproduced if it is significantly \
negative. It also fails if it is clearly under half the paper's. For rewards and times, whose \
scales differ, the gap is by how many percent the larger exceeds the smaller.
- A time that the paper has as flat is reproduced if it clearly grows by less than {FLAT}%.
- The seeds that would decide an undecided claim are worked out from our mean and spread so far. \
They are a rough guide, and most so where the gap is near zero.
- Holm p is the p-value of a gap's t-test, raised by Holm's method for the number of gaps in the \
experiment. Below {SIGNIFICANCE} it is significant."""


def paper_page(replication: Replication) -> Iterator[Block]:
    yield from introduction(replication)
    for study in replication.studies_with_runs:
        yield from experiment_section(study, replication.of(study))


def introduction(replication: Replication) -> Iterator[Block]:
    """What holds for all of its experiments."""
    paper = replication.paper
    yield f"# {markdown_text(paper.title)}"
    if paper.about:
        yield markdown_text(paper.about)
    if paper.terms:
        yield markdown(pd.DataFrame(paper.terms.items(), columns=["term", "meaning"]))
    yield "## Verdicts"
    yield markdown(replication.counts())
    yield from _runs(replication.studies_with_runs)
    yield from missing_runs(replication)
    yield READING
    if paper.assumptions:
        yield "## What we assume"
        yield "Each claim names, by number, those that it rests on."
        yield "\n".join(
            f"{number}. {markdown_text(text)}" for number, text in enumerate(paper.assumptions, 1)
        )
    if paper.oddities:
        yield "## What does not add up in the paper"
        yield "\n".join(f"- {markdown_text(oddity)}" for oddity in paper.oddities)
    tables = list(possible(paper.tables.items(), replication.first_study))
    if shown := shown_numbers(replication):
        tables.append(shown)
    if tables or paper.illustrations:
        yield "## Across the experiments"
    yield from tables
    for name, draw in paper.illustrations.items():
        yield Exhibit(name, caption_of(draw), draw(), shows_runs=False)


def missing_runs(replication: Replication) -> Iterator[str]:
    if commands := [f"`{command}`" for command in replication.missing_commands]:
        yield f"For the runs that are missing: {', '.join(commands)}."


def _runs(studies: Sequence[Study]) -> Iterator[str]:
    """Experiments that share their data and hardware are described together."""
    alike: dict[str, list[str]] = {}
    for study in studies:
        hardware = "; ".join(study.runs["hardware"].unique())
        facts = f"used the dataset {study.first('dataset')}, on {hardware}. {study.note}"
        alike.setdefault(facts, []).append(study.experiment)
    for facts, names in alike.items():
        which = "" if len(alike) == 1 else f" of {', '.join(names)}"
        yield markdown_text(f"Our runs{which} {facts}")


def experiment_section(study: Study, judgements: Sequence[Judgement]) -> Iterator[Block]:
    experiment = study.declared
    yield f"## {markdown_text(f'{experiment.name}: {experiment.title}')}"
    if experiment.about:
        yield markdown_text(experiment.about)
    if study.is_scaled_down:
        yield markdown_text(f"Our runs are scaled down, so they refute nothing: {_size(study)}.")
    if len(table := judged_table(judgements)):
        yield Exhibit(experiment.claims_name, "The claims.", table, study.note)
    makers = {**experiment.tables, **experiment.controls, **experiment.figures}
    yield from possible(makers.items(), study)


def _size(study: Study) -> str:
    values = {key: study.runs[key] for key in ("rounds", *study.paper.axes) if key in study.runs}
    lists = {key: sorted(filter(None, set(each)), key=float) for key, each in values.items()}
    sizes = (f"{key}={','.join(each)}" for key, each in lists.items() if each)
    return "; ".join([f"profile={study.first('profile')}", *sizes])
