"""A paper in a few lines: what held, what did not and why."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median_low

from fedreplay.analysis.claims import NOT_REPRODUCED, REPRODUCED, UNDECIDED, Judgement
from fedreplay.analysis.paper import Finding
from fedreplay.analysis.replication import Replication
from fedreplay.analysis.study import MissingRunsError
from fedreplay.analysis.tables import markdown_text

MOST_LISTED = 4  # claims of one verdict, where no finding speaks for them


def summary(replication: Replication) -> Iterator[str]:
    """Paragraphs of Markdown."""
    claims = replication.claims
    for verdict in (REPRODUCED, NOT_REPRODUCED, UNDECIDED):
        own = [each for each in claims if each.verdict == verdict]
        if not own:
            continue
        count = f"**{verdict.capitalize()}: {len(own)} of {len(claims)} claims.**"
        lines = [line for finding in replication.paper.findings if (line := _said(finding, own))]
        if verdict == UNDECIDED:
            yield f"{count} {markdown_text(' '.join([_doubts(own), *lines]))}"
        else:
            yield count
            yield "\n".join(f"- {markdown_text(line)}" for line in lines or _listed(own))


def _said(finding: Finding, judgements: Sequence[Judgement]) -> str:
    """Nothing, unless all of its claims are among these, with its verdict."""
    own = [
        each
        for claim in finding.claims
        for each in judgements
        if each.claim is claim and each.verdict == finding.verdict
    ]
    if len(own) < len(finding.claims):
        return ""
    text = finding.text.format(*(each.measured.mean for each in own))
    if finding.why:
        with suppress(MissingRunsError):
            return f"{text} {finding.why(own[0].study)}"
    return text


def _listed(judgements: Sequence[Judgement]) -> Iterator[str]:
    headlines_first = sorted(judgements, key=lambda each: not each.claim.headline)
    for each in headlines_first[:MOST_LISTED]:
        numbers = f"The paper's: {each.claim.reported}. Ours: {each.ours}, {each.reason}."
        yield f"In {each.study.experiment}: {each.claim.text}. {numbers}"
    if len(judgements) > MOST_LISTED:
        yield f"And {len(judgements) - MOST_LISTED} more."


def _doubts(undecided: Sequence[Judgement]) -> str:
    causes = Counter(each.obstacle or "the evidence is too weak either way" for each in undecided)
    if len(causes) == 1:
        said = f"That is because {next(iter(causes))}."
    else:
        said = "For " + "; for ".join(f"{n}, {cause}" for cause, n in causes.most_common()) + "."
    needed = [each.seeds_needed for each in undecided if each.seeds_needed and not each.obstacle]
    if needed and math.isfinite(half := median_low(needed)):
        which = "them" if len(causes) == 1 else "those with weak evidence"
        return f"{said} About {half} seeds would decide at least half of {which}."
    return said
