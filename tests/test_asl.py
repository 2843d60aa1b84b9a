"""ASL's rewards, guards, pool and schedule, against values worked out on paper. The roles' words are scripted."""

import json
import math
import random
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from care.config import RunConfig
from care.config_file import load_config
from care.data import DataError, Problem, Stream, generate, load_problems, quiz
from care.distributed import World
from care.envs.roles import Wording, verdict_of
from care.errors import InputError
from care.methods import ASL, GRPO
from care.methods.asl.phases import Phase, PhaseKeys
from care.methods.asl.pool import Known, Pool, Written
from care.record import Call, Episode, Part
from care.rollout import Rollout
from care.sampler import Decoding

PAGE = "Io is a moon of Jupiter. Galileo found it in 1610. It has volcanoes of sulphur."
WORDING = ["method.generator_prompt={topic}", "method.judge_prompt={question}|{answer}"]
WORDING += ["method.meta_prompt={topic}|{question}|{answer}|{flag}"]
NEARLY = "Who was it that first saw moon Io?"
YES, NO = "<answer>correct</answer>", "<answer>incorrect</answer>"


def asks(question, answer):
    return f"<question>{question}</question><answer>{answer}</answer>"


def says(*answers):
    return [f"<answer>{answer}</answer>" if answer else "I give up." for answer in answers]


class Stage:
    """Stands for the policy and its snapshots. Each role answers a prompt from its script, having read `PAGE`."""

    def __init__(self, method, scripts, per_step):
        self.method, self.scripts, self.asked = method, scripts, []
        self.world, self.seed, self.step, self.agent, self.decoding = World(), 0, 0, method.searcher, Decoding(99)
        self.stream = Stream(list(method.material.topics.values()), per_step, 0)
        self.chat = self.sampler = None

    def use(self, role):
        self.role = role

    def keep(self, *roles): ...

    def train(self, role, restore): ...

    def episodes(self, problems, agent, count):
        for index, problem in enumerate(problems):
            self.asked.append((self.role, problem.question))
            script = self.scripts[self.role]
            replies = script(problem.question) if callable(script) else script[problem.question]
            replies = [replies] * count if isinstance(replies, str) else replies[:count]
            yield index, [self._rollout(problem, reply) for reply in replies]

    def _rollout(self, problem, reply):
        call = Call("<text_search>Io</text_search>", "text_search", shown=(Part(PAGE, "corpus://Io"),))
        episode = Episode(problem, calls=[call], reply=reply, ending="reply")
        rollout = Rollout(problem, None, [0], np.ones(1, bool), np.zeros(1), reply, np.zeros((1, 2)), episode=episode)
        rollout.stopped = not reply.endswith("…")
        return rollout

    def take_step(self):
        self.step += 1
        self.stream.start_step()
        return self.method.collect(self, self.stream), self.method.end_step()


@pytest.fixture
def stage(tmp_path):
    (corpus := tmp_path / "corpus.jsonl").write_text(json.dumps({"title": "Io", "text": PAGE}))
    (tmp_path / "asl.yaml").write_text("model: {path: builtin:quiz}\nmethod: {name: asl}")

    def make(*keys, phase=None, pool=(), train=(), val=(), per_step=1, **scripts):
        config = load_config(str(tmp_path / "asl.yaml"), [f"backend.corpus={corpus}", *WORDING, *keys])
        method = ASL(config.method)
        method.agent(config)
        method.prepare(list(train), list(val), [])
        method.start(made := Stage(method, scripts, per_step), None)
        method.phase, method.pool = phase or method.phase, method.pool.updated(pool)
        return made

    return make


def written(question, answer, **fields):
    return Written(question, question, answer, "passage-1", fields.pop("cycle", 1), **fields)


def test_the_generator_earns_the_entropy_of_what_the_judge_pays(stage):
    drafts = [("Who found Io?", "Galileo"), ("When was Io found?", "1610"), ("What does Io orbit?", "Jupiter")]
    drafts += [("What erupts there?", "sulphur")]
    solver = {
        "Who found Io?": says(*["Galileo"] * 5, *["Kepler"] * 4, None),
        "When was Io found?": says("1610", "1611", *["1700"] * 8),  # the judge is fooled by 1611
        "What does Io orbit?": says(*["Jupiter"] * 10),
        "What erupts there?": says(*["lava"] * 10),
    }
    played = stage(
        generator={"Io": [asks(*draft) for draft in drafts]},
        solver=solver,
        judge=lambda prompt: NO if prompt.endswith(("Kepler", "1700", "lava")) else YES,
    )
    batch, line = played.take_step()
    assert [r.reward for r in batch.rollouts] == pytest.approx([math.log(2), 0.500402, 0, 0], abs=1e-6)
    # The mean is 0.298387, and the sample's deviation 0.353420.
    assert [r.advantage for r in batch.rollouts] == pytest.approx([1.1170, 0.5716, -0.8443, -0.8443], abs=1e-4)
    assert line["question_difficulty"] == pytest.approx((0.5 + 0.8 + 0 + 1) / 4) and line["pool_size"] == 4
    assert played.asked.count(("judge", "Who found Io?|Kepler")) == 1 and len(batch.samples) == 4
    roles = [(r.notes["role"], r.correct) for r in batch.asides]  # five checks, ten tries, and each distinct answer
    assert Counter(roles) == {("try", True): 16, ("try", False): 24, ("verdict", True): 26, ("verdict", False): 1}
    assert [r.problem.order for r in batch.asides] == sorted(r.problem.order for r in batch.asides)
    when = played.method.pool.entries[1]
    assert (when.score, when.right_tries, when.wrong_tries) == (0.2, ("1610",), ("1611", "1700"))


def test_each_guard_pays_nothing_and_keeps_the_question_out(stage):
    drafts = {
        asks("Who found Io?", "Galileo"): None,  # the judge rejects it once in five
        asks("who found  IO", "Jupiter"): "duplicate",
        asks("So who found Io first?", "Galileo"): "duplicate",
        asks("What does Io orbit?", "Jupiter"): "duplicate",  # of the pool's
        asks("When was it seen?", "1610"): "rejected",  # once, and one verdict is unreadable
        asks("Is Jupiter or Mars its planet?", "jupiter"): "giveaway",
        asks("Is it hot?", "yes"): "ungrounded",
        "<answer>Galileo</answer>": "malformed",
        "<question>Who?</question>": "malformed",
        "<answer>Galileo</answer><question>Who?</question>": "malformed",
        "<question>Why?</question>" + asks("Who?", "Galileo"): "malformed",
        asks("?!", "Galileo"): "malformed",
        asks("Who is in <image>?", "Galileo"): "malformed",
        asks("Who " * 200, "Galileo"): "malformed",
        asks("Who saw it?", "Galileo") + "…": "malformed",  # cut off
        "<information>It is Galileo.</information>" + asks("Who saw it?", "Galileo"): "malformed",
    }
    judge = {"Who found Io?|Galileo": [YES] * 4 + [NO], "When was it seen?|1610": [NO, "Hm.", YES, YES, YES]}
    played = stage(
        f"method.group_size={len(drafts)}",
        pool=[written("What does Io orbit?", "Jupiter")],
        generator={"Io": list(drafts)},
        solver={"Who found Io?": says("Galileo", None) * 5},
        judge=judge,
    )
    batch, line = played.take_step()
    assert [r.notes.get("fault") for r in batch.rollouts] == list(drafts.values())
    assert [r.reward for r in batch.rollouts] == [math.log(2)] + [0] * 15 and len(batch.samples) == 16
    assert (line["pool_size"], line["questions_duplicate"], line["questions_malformed"]) == (2, 3 / 16, 9 / 16)


def test_a_held_out_question_that_the_generator_writes_is_neither_kept_nor_trained(stage):
    drafts = [asks("WHO first saw the moon Io", "Jupiter"), asks("Who was it that first saw moon Io?", "Galileo")]
    drafts += ["<reason>Who first saw the moon Io? Hm.</reason>", asks("When was it found?", "1610"), "No idea."]
    played = stage(
        "method.group_size=5",
        val=[Problem("v", "Who first saw the moon Io?", "Galileo Galilei", aliases=("Galileo",))],
        generator={"Io": drafts},
        solver={"When was it found?": says("1610", None) * 5},
        judge=lambda prompt: YES,
    )
    batch, line = played.take_step()
    assert [sample.rollout.text for sample in batch.samples] == drafts[3:] and line["questions_held_out"] == 0.6
    assert [r.advantage for r in batch.rollouts] == pytest.approx([0, 0, 0, 0.7071, -0.7071], abs=1e-4)
    assert [entry.answer for entry in played.method.pool.entries] == ["1610"]


def test_nor_is_a_solver_that_spells_one_on_its_way(stage):
    replies = [f"<reason>Who found Io? Hm.</reason>{says('1610')[0]}", *says("1610", "1700", "1700")]
    scripts = {"solver": {"When?": replies}, "judge": {"When?|1610": YES, "When?|1700": NO}}
    secret, pool = Problem("v", "Who found Io?", "Galileo"), [written("When?", "1610")]
    batch, _ = stage(phase=Phase(1, "solver"), val=[secret], pool=pool, **scripts).take_step()
    assert [sample.rollout.text for sample in batch.samples] == replies[1:]


def test_held_out_questions_are_taken_out_of_labels_topics_and_traces(stage, capsys):
    secret, label = Problem("v", "Who found Io?", "Galileo"), Problem("l", "Where is Io?", "Jupiter")
    rows = [replace(secret, id="a"), label, Problem("t", "Who found Io", ""), Problem("u", "Volcanoes", "")]
    method = stage(train=[label]).method
    judged = replace(secret, response=YES, extra={"role": "judge", "candidate": "Kepler"})
    asking = Problem("g", "Io", "", response=asks("Who found Io?", "Galileo"), extra={"role": "generator"})
    topics, traces = method.prepare(rows, [secret], [judged, asking, replace(label, response="Hm.")])
    assert [p.id for p in (*topics, *method.material.labels, *traces)] == ["u", "l", "l"]
    assert "data.train: 2 rows hold a held-out question" in capsys.readouterr().err


@pytest.mark.parametrize(
    "fields",
    [
        {"question": NEARLY, "answer": "G. Galilei", "aliases": ("Galileo",)},
        {"question": NEARLY, "response": "<answer> Galileo</answer>"},
        {"question": NEARLY, "answer": "correct", "response": YES, "extra": {"role": "judge", "candidate": "Galileo"}},
        {"response": asks(NEARLY, "Galileo"), "extra": {"role": "generator"}},
        {"extra": {"role": "generator", "flag": "HARDER", "example_question": NEARLY, "example_answer": "Galileo"}},
    ],
)
def test_a_trace_of_any_role_is_left_out_if_it_holds_a_held_out_question_in_nearly_its_words(stage, fields):
    other = Problem("other", "Io", "", response="Hm.")
    secret = Problem("v", "Who first saw the moon Io?", "Galileo")
    assert stage().method.prepare([], [secret], [replace(other, id="leak", **fields), other])[1] == [other]


@pytest.mark.parametrize(
    ("keys", "steps", "said"),
    [
        ({}, RunConfig().steps, ""),
        ({}, 150, "its last 50 steps add nothing"),
        ({}, 151, ""),
        ({"freeze_judge": True}, 100, "the next ends at run.steps=152"),
        ({"plateau_steps": 3}, 150, ""),
    ],
)
def test_a_run_that_ends_with_steps_that_train_no_solver_is_told_so(keys, steps, said, capsys):
    ASL(ASL.Keys(**keys)).check_length(steps)
    warning = capsys.readouterr().err
    assert said in warning and bool(said) == bool(warning)


def test_only_the_keys_that_change_a_trace_need_a_cold_start_of_their_own():
    own = ASL.Keys.model_fields.keys() - GRPO.Keys.model_fields.keys() - set(ASL.Keys.rl_only)
    assert own == {*Wording.model_fields, "likeness"}


def test_the_judge_earns_its_agreement_on_balanced_rows_and_never_sees_which_is_gold(stage):
    pool = [
        written("Who?", "Galileo", right_tries=("galileo",), wrong_tries=("Kepler", "Brahe")),
        written("When?", "1610"),
    ]
    judge = {
        "Who?|galileo": [YES, YES, NO, "<answer>Correct.</answer>"],
        "Who?|Kepler": [NO, "<answer>not correct</answer>", YES, YES],
        "When?|1610": YES,
        "When?|Galileo": YES,  # the solver was never wrong, so another question's answer stands in
    }
    played = stage(phase=Phase(1, "judge"), pool=pool, per_step=4, judge=judge)
    batch, line = played.take_step()
    rewards = {prompt: [r.reward for r in batch.rollouts if r.problem.question == prompt] for prompt in judge}
    assert list(rewards.values()) == [[1, 1, 0, 1], [1, 0, 0, 0], [1] * 4, [0] * 4]
    advantages = [r.advantage for r in batch.rollouts if r.problem.question == "Who?|Kepler"]
    assert advantages == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-5)
    assert [line[f"judge_{name}"] for name in ("agreement", "accepts_wrong", "rejects_right")] == [1 / 2, 6 / 8, 1 / 8]


@pytest.mark.parametrize("text", ["not correct", "partly correct", "correct or incorrect", "correct?", "yes", "", None])
def test_only_the_two_words_are_verdicts(text):
    assert (verdict_of(text), verdict_of("Correct."), verdict_of("INCORRECT")) == (None, True, False)


def test_the_solver_earns_what_the_judge_pays_and_its_flags_are_the_next_cycles_prompts(stage):
    played = stage(
        "method.solver_steps=1",
        phase=Phase(1, "solver"),
        pool=[written("Who?", "Galileo"), written("When?", "1610")],
        per_step=2,
        solver={"Who?": says("Galileo", "Kepler", "Kepler", None), "When?": says("1610", "1610", "1700", "1700")},
        judge=lambda prompt: NO if prompt.endswith("1700") else YES,
        generator=lambda prompt: "No idea.",
    )
    batch, line = played.take_step()
    who, when = ([r for r in batch.rollouts if r.problem.question == question] for question in ("Who?", "When?"))
    assert [r.reward for r in who + when] == [1, 1, 1, 0, 1, 1, 0, 0] and [r.correct for r in who] == [1, 0, 0, 0]
    assert [r.advantage for r in who] == pytest.approx([0.5, 0.5, 0.5, -1.5], abs=1e-5)
    assert (line["judge_pay"], line["judge_gap"], line["flagged_harder"]) == (5 / 8, 2 / 8, 1 / 2) and line[
        "ends_cycle"
    ]
    played.asked.clear()
    assert {played.take_step()[1]["cycle"] for _ in range(8)} == {2}
    assert {prompt for _, prompt in played.asked} == {"Io|Who?|Galileo|HARDER", "Io|When?|1610|EASIER"}


def test_real_labels_come_from_their_cycle_on_and_need_no_judge(stage):
    keys = "method.real_share=1", "method.real_from_cycle=2", "method.tries=2"
    scripts = {"solver": lambda prompt: says("Saturn", "Jupiter") * 2, "judge": lambda prompt: YES}
    scripts |= {"train": [Problem("real", "Where?", "Jupiter")], "pool": [written("Who?", "Galileo")]}
    assert stage(*keys, phase=Phase(1, "solver"), **scripts).take_step()[1]["real_rows"] == 0
    batch, line = (played := stage(*keys, phase=Phase(2, "solver"), **scripts)).take_step()
    assert [r.reward for r in batch.rollouts] == [0, 1, 0, 1] and played.asked == [("solver", "Where?")]
    assert line["real_rows"] == 1 and [entry.id for entry in played.method.pool.entries] == ["Who?"]
    batch, _ = stage(*keys, phase=Phase(2, "judge"), **scripts).take_step()
    assert {r.problem.question: r.reward for r in batch.rollouts} == {"Where?|Jupiter": 1, "Where?|Saturn": 0}


def test_validation_sets_the_judge_against_the_truth(stage, monkeypatch):
    played = stage(judge=lambda prompt: NO if prompt.endswith("c") else YES)
    monkeypatch.setattr("care.methods.asl.method.Policy", lambda *arguments: played)
    cases = [("a", True), ("b", False), ("b", False), ("c", False), (None, False)]
    problems = [Problem(str(at), "Which?", "a") for at in range(5)]
    line = played.method.review(played, problems, [{"extracted": text, "correct": right} for text, right in cases])
    assert [line[f"val_judge_{name}"] for name in ("agreement", "pay", "gap")] == pytest.approx([2 / 4, 3 / 5, 2 / 5])


def test_the_generator_goes_on_until_there_is_a_question(stage, capsys):
    played = stage("method.generator_steps=1", generator=lambda prompt: "No idea.")
    assert [played.take_step()[1]["phase"] for _ in range(3)] == ["generator"] * 3
    assert capsys.readouterr().err.count("no question has passed the guards") == 1


@pytest.mark.parametrize(
    ("keys", "rewards", "roles"),
    [
        ({"generator_steps": 2, "judge_steps": 1, "solver_steps": 3}, [0] * 7, "ggjsssg"),
        ({"plateau_steps": 2, "plateau_gain": 0.1}, [0, 0.1, 0.2, 0.3, 0.3, 0.3, *[0.5] * 5], "ggggggjjjjs"),
        ({"generator_steps": 1, "freeze_judge": True}, [0] * 3, "gjs"),
        ({"generator_steps": 4, "freeze_generator": True, "plateau_steps": 1}, [0] * 7, "ggggjjs"),
    ],
)
def test_a_phase_ends_by_its_steps_or_on_a_plateau(keys, rewards, roles):
    phase, seen = Phase(), ""
    for reward in rewards:
        seen, phase = seen + phase.role[0], phase.after(reward, PhaseKeys(**keys))
    assert seen == roles


def test_the_pool_is_bounded_and_gives_the_least_used_of_the_latest_first():
    first = Pool(3, [written(name, "x", cycle=cycle, wrong_tries=("y",)) for cycle, name in enumerate("abcd")])
    second = first.updated(first.draw(1, "times_solved", random.Random(0)))
    assert [(entry.id, entry.times_solved) for entry in second.entries] == [("b", 0), ("c", 0), ("d", 1)]
    assert [entry.id for entry in second.draw(9, "times_solved", random.Random(0))] == ["c", "b", "d"]
    assert not first.entries[2].times_solved
    assert Pool.from_rows(3, json.loads(json.dumps(second.rows()))).entries == second.entries


def test_the_same_words_ask_something_else_in_another_world():
    (known := Known(0.8)).add("here", "Who found Io?", ["Galileo"])
    assert known.has("here", "who found io", "Kepler") and not known.has("there", "Who found Io?", "Galileo")
    assert not known.has("here", "Who found Europa?", "Galileo") and not known.is_quoted("here", "Who found Ios?")


def test_a_models_braces_stay_text():
    asked = Wording(judge_prompt="{question} {answer}").judging(Problem("p", "Is {answer} set?", "gold"), "{question}")
    assert (asked.question, asked.answer) == ("Is {answer} set? {question}", "")


def test_bad_input_is_named(stage):
    for keys, options, message in [
        (["method.judge_prompt={question}"], {}, r"judge_prompt: Input should hold \{answer\}, \{question\}"),
        (["method.generator_prompt={topic} {gold}"], {}, r"no field but \{topic\}"),
        (["method.real_share=0.01"], {}, "data.train must have questions with answers"),
        (["backend.corpus=null"], {}, "asl has nothing to ask about"),
        ([], {"val": [Problem("v", "Io", "", origin="row 3")]}, "row 3: it is held out, and has no answer"),
        ([], {"train": [Problem("t", "Io", "", images=("io.png",), origin="row 1")]}, "row 1: a topic is text alone"),
        (["method.name=pearl", "method.over=asl"], {}, "asl is no reasoning method"),
    ]:
        with pytest.raises(InputError, match=message):
            stage(*keys, **options)
    with pytest.raises(InputError, match=r"data\.train is required"):
        load_config("tiny", ["data.train=null"])
    for extra, name in [({"role": "critic"}, "role"), ({"role": "judge"}, "candidate")]:
        with pytest.raises(DataError, match=f"row 2: this trace needs a field '{name}'"):
            Wording().trace(Problem("t", "Who?", "", extra=extra, origin="row 2"))


def test_the_labs_topics_have_no_label_and_every_trace_is_true_of_its_world():
    assert not any(topic.answer or topic.response for topic in generate("quiz_topics", "train", 2, 0))
    world = quiz.Encyclopaedia(random.Random(5), 6)
    for row in quiz.traces(random.Random(5), "w"):
        question = row.response.partition("<question>")[2].partition("<")[0] or row.question
        start, *relations = question.removeprefix("Find ").removesuffix(".").split("'s ")
        truth = world.follow(start, relations).answer
        if "candidate" in row.extra:
            truth = "correct" if row.extra["candidate"] == truth else "incorrect"
        assert row.response.endswith(f"<answer> {truth}</answer>")


def test_the_musique_example_has_traces_of_each_role_whose_searches_are_the_runs_own(real_data, tmp_path, monkeypatch):
    examples, files = Path(__file__).parents[1] / "examples", sorted((real_data / "multihop").glob("*.json"))
    monkeypatch.setattr("sys.argv", ["musique_roles.py", *map(str, files), str(tmp_path)])
    script = runpy.run_path(str(examples / "musique_roles.py"), run_name="__main__")
    config = load_config(str(examples / "musique_asl.yaml"), [f"backend.corpus={files[1]}"])
    assert config.backend.model_dump(include=set(script["SEARCH"])) == script["SEARCH"]
    val, rows = (load_problems(str(tmp_path / f"{name}.jsonl"), "train", 0, False) for name in ("val", "traces"))
    (method := ASL(config.method)).agent(config)
    topics, traces = method.prepare([], val, rows)
    assert len(topics) > 1500 and len(traces) > 400
    assert {trace.extra["role"] for trace in traces} == {"generator", "judge", "solver"}
