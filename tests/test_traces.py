"""`care-data traces`: hop chains become episodes that each agent's own reward pays in full."""

import json

import pytest
import yaml

from care import data_command
from care.config_file import load_config
from care.data import load_problems
from care.holdout import hold_out
from care.methods import method_class

PASSAGES = {
    "Brand": "Brand is a verse play, and its author is Henrik Ibsen.",
    "Henrik Ibsen": "Henrik Ibsen was born in 1828. " + "He wrote on. " * 20 + 'His cradle stood in "Skien", it says.',
    "Peer Gynt": "Peer Gynt had its music from Edvard Grieg.",
}


def row(question, *hops):
    steps = [{"question": hop, "answer": answer, "paragraph_support_idx": at} for hop, answer, at in hops]
    paragraphs = [{"idx": at, "paragraph_text": text} for at, text in enumerate(PASSAGES.values())]
    return {"question": question, "answer": hops[-1][1], "question_decomposition": steps, "paragraphs": paragraphs}


ROWS = [
    row("Where was Brand's author born?", ("Brand >> author", "Henrik Ibsen", 0), ("Where was #1 born?", "Skien", 1)),
    row("Who wrote the music?", ('Who made "Peer Gynt" music?', "Edvard Grieg", 2)),
    row("Who is lost?", ("Zzz >> yyy", "Edvard Grieg", 2)),
    {"question": "No chain?", "answer": "None"},
]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    (tmp_path / "corpus.json").write_text(json.dumps([{"title": title, "text": s} for title, s in PASSAGES.items()]))
    settings = {"model": {"path": "builtin:tiny"}, "data": {"train": str(tmp_path / "rows.json")}}
    settings |= {"method": {"name": "search"}, "backend": {"corpus": str(tmp_path / "corpus.json")}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "config.yaml"


def traces(config, *keys):
    data_command.main(["traces", "--config", str(config), "--out", str(out := config.with_name("out")), *keys])
    failed = [json.loads(line)["reason"] for line in (out / "failed.jsonl").read_text().splitlines()]
    return load_problems(str(out), "train"), failed


@pytest.mark.parametrize(
    ("keys", "tools"),
    [
        (["method.name=search"], ["text_search", "text_search"]),
        (["method.name=cgrpo", "backend.snippet_chars=90"], ["search", "search", "open"]),
    ],
)
def test_a_trace_earns_all_that_its_agent_pays(config, qwen, keys, tools):
    problems, failed = traces(config, *keys)
    assert failed == ["not found", "no hop chain"]
    settings, policy = load_config(str(config), keys), qwen.policy()
    agent = method_class(settings.method.name)(settings.method).agent(settings)
    episodes = [trace.episode for trace in policy.episode_traces(problems, agent)]
    assert [call.tool for call in episodes[0].calls] == tools
    assert [call.arguments["query"] for call in episodes[0].calls[:2]] == [
        "Brand author",
        "Where was Henrik Ibsen born?",
    ]
    scores = policy.score(episodes, agent)
    assert [(score.reward, score.parts.get("rubric_share", 1)) for score in scores] == [(1, 1), (1, 1)]


def test_a_name_that_the_results_limit_would_cut_is_not_found(config):
    problems, failed = traces(config, "agent.max_result_tokens=40")
    assert [each.answer for each in problems] == ["Edvard Grieg"] and failed.count("not found") == 2


def test_rows_that_are_held_out_get_no_trace(config):
    config.with_name("rows.json").write_text(json.dumps([ROWS[1] | {"question": f"Who, {n}?"} for n in range(8)]))
    kept, _ = hold_out(load_problems(str(config.with_name("rows.json")), "train"), 0.25)
    assert [each.question for each in traces(config, "data.val_share=0.25")[0]] == [each.question for each in kept]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["method.name=grpo"], "traces are for an agent that searches"),
        (["backend.corpus=null"], "there is nothing to search"),
        (["agent.max_calls=0"], r"no row gives a trace \(too many calls 2, not found 1, no hop chain 1\)"),
    ],
)
def test_what_gives_no_trace_is_refused_and_nothing_is_written(config, keys, message):
    with pytest.raises(SystemExit, match=message):
        traces(config, *keys)
    assert not config.with_name("out").exists()
