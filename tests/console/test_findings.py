from reward_server.console import runs
from reward_server.console.report import render
from reward_server.oversight.index import Index
from tests.support.runs import chat_rows, refuse, write_chat


def test_a_page_says_how_many_findings_it_leaves_out(tmp_path, monkeypatch):
    def sinking(step):
        return [row for name in "ab" for row in chat_rows(step, 0.9 if step < 6 else 0.1, 6, data_source=name)]

    index = Index.of(write_chat(tmp_path, sinking, 12), refuse)
    whole = render(index, "journal")
    monkeypatch.setattr(runs, "_FINDINGS", 1)
    count = whole.count('class="box finding')
    assert count > 1 and "not shown here" not in whole and f"Another {count - 1} are not" in render(index, "journal")
