"""`audit --html`: the console's page of each run, in one file that has no script and nothing to fetch."""

from reward_server.console.rendering import templates
from reward_server.console.runs import page_of
from reward_server.oversight.index import Index
from reward_server.oversight.reports import VERDICTS
from reward_server.workbench.audit.summary import reports_in


def render(index: Index, name: str) -> str:
    reports = sorted(reports_in(index), key=lambda report: VERDICTS.index(report.headline.verdict))
    pages = [page_of(report, None, index) for report in reports]
    return templates().get_template("report.html").render(name=name, pages=pages, links=False, opens=False)
