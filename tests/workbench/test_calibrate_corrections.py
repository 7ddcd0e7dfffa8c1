"""The console's corrections are read under the profile that the run was trained with."""

import pytest

from reward_server.console import rollouts
from reward_server.console.cards import cards_at
from reward_server.engine import config
from reward_server.oversight.index import Index
from tests.support.runs import Trainer, refuse

STYLE = '{ name = "style", profile = "rubric", rubric = ["[brief]", "[kind]"] }'
SHAPE = '{ name = "shape", check = "json" }'
ROW = {"prompt": "Q", "response": "[brief] [a]", "answer": "Oslo", "set": "s", "schema": {"type": "object"}}


def corrected(folder, settings, row):
    """Every form of one rollout, filled in as 1 and 0. Returns the profile's file and the corrections."""
    (own := folder / "own.toml").write_text(settings)
    (folder / "inner.toml").write_text(f"parts = [{STYLE}]")
    (folder / "apart.toml").write_text('extends = "rubric"\nsamples = 2')
    catalog = config.load(profiles=[str(own)], environment={}).catalog
    with Trainer(folder / "journal", "own", catalog=catalog) as trainer:
        trainer.send(0, [row | {"grades": [1, 0]}])
    index = Index.of(folder / "journal", refuse)
    card = cards_at(index, [0])[0]
    for sheet in rollouts.sheets_of(index, card, index.reader.whole(card.record.rollout)):
        if sheet.corrections:
            sheet.corrections.save(sheet.name, sheet.rollout, sheet.display, {"grade1": "1", "grade2": "0"})
    return own, folder / "journal/corrections/labels.jsonl"


@pytest.mark.parametrize(
    ("settings", "more", "count"),
    [
        (f"parts = [{SHAPE}, {STYLE}]", {}, 1),
        (f'by = "set"\nparts = [{STYLE}]\nroutes.s = "exact"', {}, 1),
        (f'by = "set"\nparts = [{STYLE}]\nroutes.s = "apart.toml"', {"rubric": ["[a]", "[b]"]}, 2),
        ('by = "set"\nroutes.s = "inner.toml"', {}, 1),
        (f'by = "set"\nparts = [{SHAPE}]\nroutes.s = "inner.toml"', {}, 1),
        ('check = "exact"\notherwise = "rubric"', {"rubric": ["[a]", "[b]"]}, 1),
        (f'parts = [{{ name = "own", check = "python", function = "builtins:bool" }}, {STYLE}]', {}, 1),
    ],
    ids=["parts", "shared part", "route and shared part", "route's part", "nested part", "otherwise", "python"],
)
def test_a_parts_corrections_are_graded_by_that_part(command, tmp_path, settings, more, count):
    own, labels = corrected(tmp_path, settings, ROW | more)
    done = command("calibrate", labels, "--profile", own, "--json")
    assert not done.status, done.err
    (run,) = done.json()["runs"]
    assert (run["profile"], run["n"], run["accuracy"], done.json()["bad_rows"]) == ("own", count, 1, 0)
    # Only the route `apart` takes two calls.
    assert run["calls"] == 2 * count - 1
