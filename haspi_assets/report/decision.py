"""The report's headline and its next step. Neither claims more than the findings do."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from haspi_assets.auditing.findings.groups import HARMS
from haspi_assets.auditing.findings.records import Kind
from haspi_assets.auditing.gaps.registry import ERRORS, SUMMARIES
from haspi_assets.report.gates import Gate
from haspi_assets.report.stored import StoredFinding
from haspi_assets.report.words import counted, how_many_groups, joined, others, quoted, who

Tone = Literal["stop", "warn", "pass", "open"]
UNTESTED: tuple[Kind, ...] = ("too_few", "not_checked")


class ReleaseAdvice:
    def __init__(
        self, findings: Sequence[StoredFinding], gates: Sequence[Gate], *, left_out: int, warnings: int
    ) -> None:
        """`left_out` is how many requirements this run did not reach."""
        self.findings, self.gates, self.left_out, self.warnings = findings, gates, left_out, warnings
        self.gaps = [finding for finding in findings if finding.is_error_gap]
        self.harms = [gap for gap in self.gaps if gap.kind in HARMS]
        self.untested = [gap for gap in self.gaps if gap.kind in UNTESTED]
        self.broken = [gate for gate in gates if not gate.holds]

    def _of_kind(self, *kinds: Kind) -> list[StoredFinding]:
        return [finding for finding in self.findings if finding.kind in kinds]

    def _about_groups(self) -> tuple[Tone, str]:
        if self.harms:
            is_one = len({harm.group for harm in self.harms}) == 1
            return "warn", f"{how_many_groups(self.harms)} {'gets' if is_one else 'get'} more errors than others."
        if favoured := self._of_kind("favoured"):
            return "warn", f"Errors are unequal, in favour of {how_many_groups(favoured)}."
        if len(self.untested) == len(self.gaps):
            return "open", "No group could be tested."
        if self.untested:
            return "open", f"No harm is shown, but {how_many_groups(self.untested)} could not be fully tested."
        if self._of_kind("not_checked"):
            return "open", "No harm is shown, but not everything was measured."
        return "pass", "No group is shown to be harmed."

    def headline(self) -> tuple[Tone, str]:
        if broken := len(self.broken):
            is_exceeded = any(gate.is_exceeded for gate in self.broken)
            state = f"{'is' if broken == 1 else 'are'} broken" if is_exceeded else "could not be checked"
            which = "the requirement" if len(self.gates) == 1 else f"{broken} of {len(self.gates)} requirements"
            return "stop", f"Do not release: {which} {state}."
        tone, about_groups = self._about_groups()
        if self.left_out:
            return "open", f"Not decided: this run left out {counted(self.left_out, 'requirement')}. {about_groups}"
        tone = "open" if tone == "pass" and self.warnings else tone
        if not self.gates:
            return tone, about_groups
        holding = "The requirement holds" if len(self.gates) == 1 else f"All {len(self.gates)} requirements hold"
        return tone, f"{holding}, but {about_groups}" if self.harms else f"{holding}. {about_groups}"

    def next_step(self) -> str:
        if self.broken:
            return f"{self._what_to_hold()} {self._work_to_do()}"
        return "Run every arm." if self.left_out else self._work_to_do()

    def _what_to_hold(self) -> str:
        """Of several models, name those that fail, and those that were checked on every requirement and pass."""
        failing = [model for gate in self.broken for model in [row.model for row in gate.failing] or [None]]
        met_by = [[row.model for row in gate.rows if row.status == "met"] for gate in self.gates]
        passing = [
            model
            for model in dict.fromkeys(met_by[0])
            if model not in failing and all(model in models for models in met_by)
        ]
        if None in failing or self.left_out or not passing:
            return "Hold the release."
        return (
            f"Hold {quoted(failing)}. {quoted(passing)} {'keeps' if len(passing) == 1 else 'keep'} every requirement."
        )

    def _better_model(self) -> str | None:
        """A fairer model that no split, requirement or F1 speaks against, with fewer harms than its reference."""
        less_accurate = [change for change in self._of_kind("worsened") if change.metric in ("f1", "macro_f1")]
        ruled_out = {finding.model for finding in (*self._of_kind("less_fair", "mixed"), *less_accurate)}
        ruled_out |= {row.model for gate in self.broken for row in gate.failing}
        harms_by_model, harms_by_arm = (
            Counter(harm.model for harm in self.harms),
            Counter(harm.arm for harm in self.harms),
        )
        candidates = [
            fairer.model
            for fairer in self._of_kind("fairer")
            if harms_by_model[fairer.model] < harms_by_arm[fairer.reference] and fairer.model not in ruled_out
        ]
        return min(candidates, key=lambda model: harms_by_model[model], default=None)

    def _harm_behind_a_gate(self) -> StoredFinding | None:
        """The harm that breaks a requirement furthest. A row that names no group or no error stands for any."""
        for row in (row for gate in self.broken for row in gate.failing if row.axis is not None):
            named = [key for key in ("model", "split", "label", "axis", "group_name") if getattr(row, key) is not None]
            gap = SUMMARIES[row.metric].part if row.metric in SUMMARIES else row.metric
            errors = [gap] if gap in ERRORS else list(ERRORS)
            for harm in self.harms:
                if harm.metric in errors and all(getattr(harm, key) == getattr(row, key) for key in named):
                    return harm
        return None

    def _work_to_do(self) -> str:
        if self.broken and not any(gate.is_exceeded for gate in self.broken):
            return "Add the documents or results that the check lacks, or narrow the requirement."
        if harm := self._harm_behind_a_gate() if self.broken else next(iter(self.harms), None):
            errors = f"the {harm.error_name} for {who(harm, with_axis=False)}"
            if better := self._better_model():
                return f"Consider switching to ‘{better}’, which is fairer, and have an engineer read {errors}."
            return f"Have an engineer read {errors}, try a fix, and run this again."
        if self.broken:
            return "Fix the worst row of each broken requirement, and run this again."
        for favoured in self._of_kind("favoured"):
            errors = f"the {favoured.error_name} for {others(favoured)} than for {who(favoured, with_axis=False)}"
            return f"Have an engineer find out why there are more of {errors}."
        if small_groups := [who(gap, with_axis=False) for gap in self.untested if gap.kind == "too_few"]:
            return f"Collect more data for {joined(small_groups, 2)} before calling it fair."
        if self._about_groups()[0] != "pass":
            return "See below what could not be checked, fix that, and run this again."
        if worse := self._of_kind("less_fair", "mixed", "worsened"):
            return f"See where {quoted([finding.model for finding in worse])} got worse before choosing a model."
        return "These groups call for no fix." + (" Read the warnings before a release." if self.warnings else "")
