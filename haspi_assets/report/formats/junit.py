"""A test case for each requirement, for CI."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from haspi_assets.report.gates import place_of
from haspi_assets.report.report import Report
from haspi_assets.report.sentences.requirements import requirement_text
from haspi_assets.report.stored import StoredOutcome
from haspi_assets.text import printable


def _text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))  # XML has no way to write them


def _listed(rows: Sequence[StoredOutcome]) -> str:
    return _text("\n".join(": ".join(filter(None, [place_of(row), row.reason])) for row in rows))


def render(report: Report) -> bytes:
    study, gates = report.results.study, report.gates
    left_out = max(report.results.manifest.get("requirements", 0) - len(gates), 0)
    counts = {"tests": len(gates) + left_out, "failures": sum(not gate.holds for gate in gates), "errors": 0}
    totals = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", totals, name=study)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=study, skipped=str(left_out))
    names = [_text(requirement_text(requirement)) for requirement in report.results.requirements]
    for gate in gates:
        name = names[gate.number - 1]
        earlier = names[: gate.number - 1].count(name)
        repeat = f" [{earlier + 1}]" if earlier else ""  # CI merges cases of one name
        case = ElementTree.SubElement(suite, "testcase", classname=study, name=name + repeat)
        if not gate.holds:
            failure = ElementTree.SubElement(case, "failure", message=_text(gate.sentence), type="requirement_broken")
            failure.text = _listed(gate.failing) or _text(gate.sentence)
        if gate.skipped:
            ElementTree.SubElement(case, "system-out").text = f"Skipped, and not checked:\n{_listed(gate.skipped)}"
    for count in range(left_out):
        case = ElementTree.SubElement(suite, "testcase", classname=study, name=f"left out [{count + 1}]")
        ElementTree.SubElement(case, "skipped", message="It is about arms that this run left out.")
    ElementTree.SubElement(suite, "system-out").text = _text(report.summary.headline)
    ElementTree.indent(root)
    written: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return written
