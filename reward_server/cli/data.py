"""`reward-server data`."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, DataFileArgument, JsonOption, ProfileOption, load_config
from reward_server.cli.output import Report, show, table
from reward_server.common.errors import UserError
from reward_server.common.files import write_output

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Prepare supervised data with the reward's parser.")
FieldOption = Annotated[str, typer.Option(help="The key, or dotted path, of the text or the chat messages.")]
OutOption = Annotated[Path | None, typer.Option(help="Write the rows here, not to standard output.")]


def _rewriting(function: str) -> Callable[..., None]:
    def command(
        file: DataFileArgument,
        field: FieldOption = "response",
        out: OutOption = None,
        profile: ProfileOption = None,
        config_file: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        from reward_server.rewards import default_tasks
        from reward_server.workbench import supervised

        rewrite = getattr(default_tasks, function)
        form = load_config(config_file, profile, None).profiles()[default_tasks.KINDS[0].task].answer
        data = supervised.DataFile(file, field)
        _write(data.rewritten(lambda text: rewrite(text, form)), file, out)
        _report(data.summary("changed"), as_json, rows_took_stdout=not out)

    return command


app.command("canonicalize", help="Rewrite a list's entries to the bare form.")(_rewriting("canonicalize"))
app.command("tm-only", help="Drop the questions, and keep the headings.")(_rewriting("drop_questions"))


@app.command()
def leaks(
    file: DataFileArgument,
    field: FieldOption = "response",
    drop: Annotated[bool, typer.Option("--drop", help="Write the rows that have none.")] = False,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Count, or drop, rows that speak of a reference answer."""
    from reward_server.workbench.supervised import DataFile

    if out and not drop:
        raise UserError("--out is for the rows that --drop keeps. Pass both, or neither.")
    data = DataFile(file, field)
    if drop:
        _write(data.without_leaks(), file, out)
    else:
        deque(data.without_leaks(), maxlen=0)
    _report(data.summary("leaking"), as_json, rows_took_stdout=drop and not out)


def _write(lines: Iterable[str], file: Path, out: Path | None) -> None:
    if out:
        write_output(out, lines, [file])
    else:
        sys.stdout.buffer.writelines(line.encode() for line in lines)


def _report(report: Report, as_json: bool, rows_took_stdout: bool) -> None:
    with contextlib.redirect_stdout(sys.stderr if rows_took_stdout else sys.stdout):
        show(report, as_json, _tables)


def _tables(report: Report) -> None:
    counts = {name: count for name, count in report.items() if name not in ("n", "phrases")} | report.get("phrases", {})
    rows = ([name, f"{count:,}", f"{count / report['n']:.1%}"] for name, count in counts.items())
    table([f"of {report['n']:,} rows", ">count", ">share"], rows)
