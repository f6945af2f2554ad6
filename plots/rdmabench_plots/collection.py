"""The files that were given: which are overlaid, which get tables, and their history."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .history import History, judge
from .layout import MAX_LINES
from .node import ReportError
from .program import NoAnswer
from .report import Brief, Report, labelled_paths, read_brief, read_reports

# As many as `rdmabench history` needs to judge a case.
MANY = 5
# With no plot by date, the overlaid ones are all there is. So many bars fit in one.
MAX_OVERLAID_WITHOUT_HISTORY = 24


@dataclass
class Collection:
    # Read whole, to be overlaid. Of many the newest is first, so that every limit spares it.
    overlaid: list[Report] = field(default_factory=list)
    # All the usable ones of many, the newest first. Empty where there are few.
    briefs: list[Brief] = field(default_factory=list)
    # Each names a file, and says why.
    left_out: list[str] = field(default_factory=list)
    history: History | None = None
    why_no_history: str = ""

    @property
    def tabled(self) -> list[Report]:
        return self.overlaid[:1] if len(self.briefs) > MAX_LINES else self.overlaid

    @property
    def overlay_note(self) -> str:
        if len(self.overlaid) < len(self.briefs):
            return f"The newest {len(self.overlaid)} of {len(self.briefs):,} reports are overlaid."
        return ""

    def leave_out(self, error: ReportError) -> None:
        """Go on without the report that `error` is about. Among few, it is fatal."""
        damaged = next((one for one in self.briefs if str(error).startswith(one.where)), None)
        if damaged is None:
            raise error
        self.briefs.remove(damaged)
        self.left_out.append(str(error))
        self.overlaid = [one for one in self.overlaid if one.where != damaged.where]

    def fill(self) -> None:
        """Read the newest of many whole, until there are enough."""
        most = MAX_LINES if self.history else MAX_OVERLAID_WITHOUT_HISTORY
        while len(self.overlaid) < min(most, len(self.briefs)):
            try:
                self.overlaid.append(self.briefs[len(self.overlaid)].whole())
            except ReportError as error:
                self.leave_out(error)
        if not self.overlaid:
            raise ReportError(f"none of the files can be used; the first is {self.left_out[0]}")


def gather(paths: Sequence[Path]) -> Collection:
    labelled = labelled_paths(paths)
    if len(labelled) < MANY:
        return Collection(read_reports(paths))
    found = Collection()
    for path, label in labelled.items():
        try:
            found.briefs.append(read_brief(path, label))
        except ReportError as error:
            found.left_out.append(str(error))
    try:
        found.history = judge(found.briefs) if found.briefs else None
    except NoAnswer as why:
        found.why_no_history = str(why)
    if found.history:
        found.briefs = [entry.report for entry in found.history.entries]
        found.left_out += found.history.left_out
    else:
        found.briefs.sort(key=lambda report: report.time)
    found.briefs.reverse()
    found.fill()
    return found
