import re

import pytest

from reward_server import settings
from reward_server.engine.config import load
from reward_server.profiles.loader import is_derived
from reward_server.rewards import KINDS
from reward_server.rewards.ablation.variables import SCRIPT_PORTS
from reward_server.telemetry.alerts import Alert
from tests.support.processes import ROOT

PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
REFERENCE = ROOT / "docs/reference"


def undocumented(names, page):
    return [name for name in names if f"`{name}`" not in PAGES[REFERENCE / page]]


def test_every_setting_profile_key_alert_and_metric_is_documented():
    rules = re.findall(r"alert: (\w+)", (ROOT / "docker/prometheus/rules.yml").read_text())
    metrics = re.findall(r"(?m)^metric (\w+)", (ROOT / "tests/released/surface.txt").read_text())
    assert not undocumented([*settings.NAMES, *SCRIPT_PORTS], "settings.md")
    keys = {key for kind in KINDS.values() for key in kind.profile_type.model_fields if not is_derived(key)}
    assert not undocumented(keys, "profiles.md")
    assert rules and not undocumented([*rules, *Alert], "runbook.md")
    assert metrics and not undocumented(metrics, "api.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-")
            for h in re.findall(r"(?m)^#+ (.*)", PAGES.get(target, ""))
        ]
        assert target.exists() and (not anchor or anchor in headings), f"{name}#{anchor}"


def test_the_terms_name_classes_that_exist():
    named = re.findall(r"`([A-Z][a-z]\w+)`", PAGES[ROOT / "docs/architecture.md"])
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "reward_server").rglob("*.py"))
    assert named and not set(named) - set(re.findall(r"(?m)^class (\w+)", source))


def test_the_example_config_and_profile_load(tmp_path):
    for page, name in (("settings.md", "server.toml"), ("profiles.md", "gentle.toml")):
        (tmp_path / name).write_text(re.search(r"(?s)```toml\n(.*?)```", PAGES[REFERENCE / page])[1])
    setup = load(tmp_path / "server.toml", [str(tmp_path / "gentle.toml")], environment={})
    assert (list(setup.settings.lanes), setup.catalog.get("gentle").ramp_steps) == (["main", "plain"], 20)
