"""Mixtures, and the order in which problems are drawn."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from care.data import DataError, Problem, Stream, fingerprint, load_problems


def numbered(count, weights=(None,)):
    """`count` problems for each weight."""
    return [
        Problem(str(part * count + index), "q", "a", dataset=str(part), weight=weight)
        for part, weight in enumerate(weights)
        for index in range(count)
    ]


def step_of(stream):
    stream.start_step()
    return [(problem.order, problem.id) for problem in stream.draw() + stream.draw(1)]


WEIGHTS = st.just([None]) | st.lists(st.floats(0.05, 1), min_size=1, max_size=4)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), WEIGHTS)
def test_a_step_has_no_repeat_and_is_the_same_on_any_number_of_ranks_or_resumed(rows, per_step, ranks, weights):
    problems = numbered(rows, weights)
    single = Stream(problems, per_step, seed=1)
    several = [Stream(problems, per_step, 1, rank, ranks) for rank in range(ranks)]
    for _ in range(6):
        resumed = Stream(problems, per_step, seed=1)
        resumed.position = single.position
        drawn = step_of(single)
        assert len({id for _, id in drawn}) == len(drawn) == min(per_step + 1, len(problems))
        assert drawn == step_of(resumed) == sorted(entry for stream in several for entry in step_of(stream))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 1), WEIGHTS)
def test_upcoming_tells_the_next_draw_and_changes_nothing(rows, per_step, rank, weights):
    looking, plain = (Stream(numbered(rows, weights), per_step, 1, rank, 2) for _ in range(2))
    for _ in range(4):
        told = looking.upcoming()
        looking.start_step(), plain.start_step()
        assert told == looking.draw() == plain.draw()
        looking.upcoming()
        assert looking.draw(1) == plain.draw(1)


@pytest.mark.parametrize(("weights", "ranks"), [([0.5, 0.5], 2), ([0.5, 0.5], 8), ([0.75, 0.25], 4)])
def test_each_rank_has_the_same_mix(weights, ranks):
    for rank in range(ranks):
        drawn = Stream(numbered(40, weights), 4 * ranks, 0, rank, ranks).draw()
        assert Counter(problem.dataset for problem in drawn) == {"0": 4 * weights[0], "1": 4 * weights[1]}


def test_each_part_has_its_share_of_every_step_and_epochs_of_its_own():
    stream, seen = Stream(numbered(30, [0.6, 0.3, 0.1]), 10, seed=0), []
    for _ in range(30):
        stream.start_step()
        seen += (drawn := stream.draw())
        assert Counter(problem.dataset for problem in drawn) == {"0": 6, "1": 3, "2": 1}
    assert set(Counter(problem.id for problem in seen).values()) == {6, 3, 1}
    stream.position = 10**12  # reached without going through those before it
    stream.start_step()
    assert len(stream.draw()) == 10


def test_an_epoch_has_every_problem_and_the_next_another_order():
    stream = Stream(numbered(12), 3, seed=0)
    first, second = ([id for _ in range(3) for _, id in step_of(stream)] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == sorted(map(str, range(12)))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/train.jsonl", "b/train.jsonl", "x, y @ z + w.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text('{"id": 1, "question": "q", "answer": "a"}')


def test_a_mixture_has_distinct_names_and_ids(files):
    source = "a/train.jsonl,weight=2 + b/train.jsonl + x, y @ z + w.jsonl,name=odd + generated:geometry,pictures=1"
    problems = load_problems(source, "train")
    assert [(p.id, p.dataset, p.weight) for p in problems[:3]] == [
        ("train/1", "train", 0.4),
        ("train-2/1", "train-2", 0.2),
        ("odd/1", "odd", 0.2),
    ]
    assert [(p.dataset, p.weight) for p in problems[3:]] == [("geometry", 0.2)] * 4


def test_the_fingerprint_goes_by_shares(files):
    def of(first, second):
        return fingerprint(load_problems(f"a{first} + b{second}", "train"))

    assert of(",weight=3", "") == of(",weight=0.75", ",weight=0.25")
    assert len({of(",weight=3", ""), of(",weight=2", ""), of("", "")}) == 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a,wieght=2", "did you mean weight="),
        ("a,name=x,name=y", "may be set once"),
        ("a,weight=0 + b", "above 0"),
        ("a,weight=nan + b", "above 0"),
        ("a,weight=much + b", "above 0"),
        ("a,weight=1e9 + b", "at least 0.01%"),
        ("a,name=x + b,name=x", "a name of its own"),
        ("a +  + b", "is missing"),
        ("a/train.jsonl@test", "a file has no splits"),
        ("a,images=pic", "'pic' is missing"),
        ("a/gone.jsonl", "no such file"),
        ("x, y.jsonl", "no such file"),
    ],
)
def test_a_bad_source_is_explained(files, source, cause):
    with pytest.raises(DataError, match=cause):
        load_problems(source, "train")
