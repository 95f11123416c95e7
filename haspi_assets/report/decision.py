"""The report's headline and its next step. Neither claims more than the findings do."""

from collections import Counter
from typing import Literal

from haspi_assets.auditing.gaps.registry import ERRORS, SUMMARIES
from haspi_assets.auditing.rows import Row
from haspi_assets.report.gates import Gate
from haspi_assets.report.words import counted, distinct, joined, others, quoted, who

Tone = Literal["stop", "warn", "pass", "open"]
HARM = ("harmed", "seeds_differ")
UNCHECKED = ("too_few", "not_checked")


def is_error_gap(finding: Row) -> bool:
    """Whether it is the one finding about a group's or slice's false alarms or misses."""
    of_a_group = finding["metric"] in ERRORS and finding["group_name"] is not None
    return of_a_group and finding["reference"] is None and not finding["kind"].startswith("requirement")


class ReleaseAdvice:
    def __init__(self, findings: list[Row], gates: list[Gate], *, left_out: int, warnings: int) -> None:
        """`left_out` is how many requirements this run did not reach."""
        self.findings, self.gates, self.left_out, self.warnings = findings, gates, left_out, warnings
        self.gaps = [row for row in findings if is_error_gap(row)]
        self.harms = [row for row in self.gaps if row["kind"] in HARM]
        self.untested = [row for row in self.gaps if row["kind"] in UNCHECKED]
        self.broken = [gate for gate in gates if not gate.holds]

    def _of_kind(self, *kinds: str) -> list[Row]:
        return [row for row in self.findings if row["kind"] in kinds]

    def _about_groups(self) -> tuple[Tone, str]:
        if self.harms:
            is_one = len({(row["axis"], row["group_name"]) for row in self.harms}) == 1
            return "warn", f"{distinct(self.harms)} {'gets' if is_one else 'get'} more errors than others."
        if favoured := self._of_kind("favoured"):
            return "warn", f"Errors are unequal, in favour of {distinct(favoured)}."
        if len(self.untested) == len(self.gaps):
            return "open", "No group could be tested."
        if self.untested:
            return "open", f"No harm is shown, but {distinct(self.untested)} could not be fully tested."
        if self._of_kind("not_checked"):
            return "open", "No harm is shown, but not everything was measured."
        return "pass", "No group is shown to be harmed."

    def headline(self) -> tuple[Tone, str]:
        if broken := len(self.broken):
            how = f"{'is' if broken == 1 else 'are'} broken"
            how = how if any(gate.is_exceeded for gate in self.broken) else "could not be checked"
            share = "the requirement" if len(self.gates) == 1 else f"{broken} of {len(self.gates)} requirements"
            return "stop", f"Do not release: {share} {how}."
        tone, said = self._about_groups()
        if self.left_out:
            return "open", f"Not decided: this run left out {counted(self.left_out, 'requirement')}. {said}"
        tone = "open" if tone == "pass" and self.warnings else tone
        if not self.gates:
            return tone, said
        holding = "The requirement holds" if len(self.gates) == 1 else f"All {len(self.gates)} requirements hold"
        return tone, f"{holding}, but {said}" if self.harms else f"{holding}. {said}"

    def _hold(self) -> str:
        """Of several models, it names those that fail, and those that were checked on everything and pass."""
        failing = [row["model"] for gate in self.broken for row in gate.failing or [{"model": None}]]
        checked = [[row["model"] for row in gate.rows if row["met"]] for gate in self.gates]
        passing = [
            name for name in dict.fromkeys(checked[0]) if name not in failing and all(name in own for own in checked)
        ]
        if None in failing or self.left_out or not passing:
            return "Hold the release."
        return (
            f"Hold {quoted(failing)}. {quoted(passing)} {'keeps' if len(passing) == 1 else 'keep'} every requirement."
        )

    def _better(self) -> str | None:
        """A fairer model that no split, requirement or F1 speaks against, with fewer harms than its reference."""
        costly = [row for row in self._of_kind("worsened") if row["metric"] in ("f1", "macro_f1")]
        failing = [row for gate in self.broken for row in gate.failing]
        ruled_out = {row["model"] for row in (*self._of_kind("less_fair", "mixed"), *costly, *failing)}
        harms = {key: Counter(row[key] for row in self.harms) for key in ("model", "arm")}
        fairer = (
            row for row in self._of_kind("fairer") if harms["model"][row["model"]] < harms["arm"][row["reference"]]
        )
        names = [row["model"] for row in fairer if row["model"] not in ruled_out]
        return min(names, key=lambda name: harms["model"][name], default=None)

    def _harm_behind_a_gate(self) -> Row | None:
        """The harm that breaks a requirement furthest. A row that names no group or no error stands for any."""
        for row in (row for gate in self.broken for row in gate.failing if row["axis"] is not None):
            named = [key for key in ("model", "split", "label", "axis", "group_name") if row[key] is not None]
            gap = SUMMARIES[row["metric"]].part if row["metric"] in SUMMARIES else row["metric"]
            errors = [gap] if gap in ERRORS else list(ERRORS)
            for harm in self.harms:
                if harm["metric"] in errors and all(harm[key] == row[key] for key in named):
                    return harm
        return None

    def _work(self) -> str:
        if self.broken and not any(gate.is_exceeded for gate in self.broken):
            return "Add the documents or results that the check lacks, or narrow the requirement."
        if harm := self._harm_behind_a_gate() if self.broken else next(iter(self.harms), None):
            errors = f"the {ERRORS[harm['metric']].name} for {who(harm, with_axis=False)}"
            if better := self._better():
                return f"Consider switching to ‘{better}’, which is fairer, and have an engineer read {errors}."
            return f"Have an engineer read {errors}, try a fix, and run this again."
        if self.broken:
            return "Fix the worst row of each broken requirement, and run this again."
        for row in self._of_kind("favoured"):
            errors = f"the {ERRORS[row['metric']].name} for {others(row)} than for {who(row, with_axis=False)}"
            return f"Have an engineer find out why there are more of {errors}."
        if few := [who(row, with_axis=False) for row in self.untested if row["kind"] == "too_few"]:
            return f"Collect more data for {joined(few, 2)} before calling it fair."
        if self._about_groups()[0] != "pass":
            return "See below what could not be checked, mend that, and run this again."
        if worse := self._of_kind("less_fair", "mixed", "worsened"):
            return f"See where {quoted([row['model'] for row in worse])} got worse before choosing a model."
        return f"These groups call for no fix.{' Read the warnings before a release.' * bool(self.warnings)}"

    def next_step(self) -> str:
        if self.broken:
            return f"{self._hold()} {self._work()}"
        return "Run every arm." if self.left_out else self._work()
