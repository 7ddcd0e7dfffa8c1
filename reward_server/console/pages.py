"""Each view as HTML. They take plain data, so that they can run in a process of their own."""

import functools
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reward_server.common.errors import UserError
from reward_server.console import rollouts, runs, steps
from reward_server.console.cards import cards_at
from reward_server.console.corrections import Conflict
from reward_server.console.following import Follower
from reward_server.console.rendering import templates
from reward_server.console.search import search
from reward_server.core.types import Prompt, Status
from reward_server.oversight.findings import unit_of
from reward_server.oversight.index import Index
from reward_server.oversight.reports import VERDICTS, Headline, HistoryReport, Report, trained

_NOT_FOUND = "That {} is not here. It may not have been read yet, or have been deleted, or its run went back before it."
_MAX_ASKED = 64


class Ask(NamedTuple):
    """A request for a view. `now` is about the server, if there is one."""

    view: str
    runs: list[str]
    query: dict[str, str]
    form: dict[str, str] | None
    now: dict[str, Any] | None
    shows_rollouts: bool
    prompts: Mapping[str, Prompt]


class Page(NamedTuple):
    """An HTTP status with its HTML. With 303, a correction has been saved."""

    status: int
    html: str


def _page(template: str, ask: Ask, follower: Follower | None, status: int = 200, **values: Any) -> Page:
    found = templates().get_template(f"{template}.html")
    opens = bool(follower and ask.shows_rollouts)
    return Page(status, found.render(ask=ask, follower=follower, links=True, opens=opens, **values))


def message(ask: Ask, status: int, text: str, follower: Follower | None = None) -> Page:
    """A page that only says something. It keeps a form that could not be saved, to be sent again."""
    return _page("message", ask, follower, status, text=text)


_follower_of = functools.cache(Follower)


def from_journal(journal: Path, ask: Ask) -> Page:
    """A page from the journal's index, as far as that has come."""
    follower = _follower_of(journal)
    with follower.lock:
        try:
            return _render(ask, follower.index.headlines, follower.index.report, follower)
        except UserError as error:
            return message(ask, 400, str(error))
        except (OSError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError:
                follower.index.discard()
            return message(ask, 503, "The journal or its index has changed, and is being read again. Reload the page.")


def from_memory(reports: Sequence[Report], ask: Ask) -> Page:
    """A page from what the server remembers, which is no rollouts."""
    by_id = {own: one for one in reports for own in (one.headline.id, *(stream.key.id for stream in one.streams))}
    return _render(ask, lambda: [report.headline for report in reports], by_id.get, None)


def _render(
    ask: Ask, headlines: Callable[[], list[Headline]], find: Callable[[str], Report | None], follower: Follower | None
) -> Page:
    if ask.view == "home":
        order = sorted(headlines(), key=lambda one: (VERDICTS.index(one.verdict), -one.heard_at))
        return _page("home", ask, follower, headlines=order)
    found = {report.headline.id: report for name in ask.runs[:_MAX_ASKED] if (report := find(name))}
    if not found:
        return (
            _not_found(ask, "run", follower) if ask.runs else message(ask, 404, "Tick the runs to compare.", follower)
        )
    report, *others = found.values()
    chosen = next((stream for stream in report.streams if stream.key.id == ask.runs[0]), None)
    if ask.view == "run" and others:
        return _page("comparison", ask, follower, **runs.comparison([report, *others]))
    if ask.view == "run":
        index = follower.index if follower and ask.shows_rollouts else None
        return _page("run", ask, follower, page=runs.page_of(report, chosen, index, ask.shows_rollouts))
    if not ask.shows_rollouts:
        fix = "To show rollouts, set REWARD_API_KEY or pass --console."
        return message(ask, 403, f"Other machines can reach this server. {fix}")
    if not follower:
        return message(ask, 404, "Rollouts are kept only in a journal. Start the server with --journal FOLDER.")
    view = {"step": _step, "rollout": _rollout, "search": _search}[ask.view]
    if not (values := view(ask, follower.index, report, chosen)):
        return _not_found(ask, ask.view, follower)
    unit = unit_of((chosen or trained(report.streams)[0]).key)
    about: dict[str, Any] = {"report": report, "chosen": chosen, "unit": unit, "run": ask.runs[0]}
    return Page(303, "") if values.get("status") == 303 else _page(ask.view, ask, follower, **about, **values)


def _not_found(ask: Ask, what: str, follower: Follower | None) -> Page:
    if follower and follower.is_loading:
        return message(ask, 200 if ask.form is None else 503, "The journal is still being read.", follower)
    return message(ask, 404, _NOT_FOUND.format(what), follower)


def _number(ask: Ask, name: str, otherwise: int) -> int:
    text = ask.query.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 19 else otherwise


def _step(ask: Ask, index: Index, report: Report, chosen: HistoryReport | None) -> dict[str, Any] | None:
    known = sorted({step for stream in ([chosen] if chosen else report.streams) for step in stream.steps})
    step = _number(ask, "step", -1 if ask.query.get("step") else known[-1])
    page = steps.page_of(index, report, chosen, step, ask.query, _number(ask, "from", 0))
    around = [at for at in known if at < step][-1:], [at for at in known if at > step][:1]
    return page and page | {"step": step, "around": around, "sorts": steps.SORTS, "every_status": list(Status)}


def _search(ask: Ask, index: Index, report: Report, chosen: HistoryReport | None) -> dict[str, Any]:
    text, stream = ask.query.get("text", "").strip(), chosen.key.id if chosen else None
    hits, last = (
        search(index, report.headline.id, stream, text, _number(ask, "before", index.size)) if text else ([], None)
    )
    cards = cards_at(index, (hit.entry.place for hit in hits))
    return {
        "text": text,
        "hits": [(hit, cards[hit.entry.place]) for hit in hits if hit.entry.place in cards],
        "last": last,
    }


def _rollout(ask: Ask, index: Index, report: Report, _: HistoryReport | None) -> dict[str, Any] | None:
    step, name = _number(ask, "step", -1), ask.query.get("rollout", "")
    if not (page := rollouts.page_of(index, report, step, name, _number(ask, "line", 0), ask.prompts)):
        return None
    page |= {"step": step, "trouble": ""}
    if ask.form is None:
        return page
    sheet = next((one for one in page["sheets"] if one.path == ask.form.get("part", "") and one.corrections), None)
    if not sheet:
        raise UserError("This rollout has no grades that can be corrected, or its texts are missing from the journal.")
    try:
        sheet.corrections.save(sheet.name, sheet.rollout, sheet.display, ask.form)
    except UserError as error:
        return page | {"trouble": str(error), "status": 409 if isinstance(error, Conflict) else 400}
    return {"status": 303}
