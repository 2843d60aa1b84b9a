"""Visual search through real episodes: the zoom, the frames, the reasoner, and both kinds of advantage."""

import base64
import io
import json
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import Loaded, noise
from test_judge import server  # noqa: F401
from test_survival import Run
from torch.testing import assert_close

from care import evaluate
from care import sampler as sampling
from care.config_file import load_config
from care.data import DataError, Problem, Stream, cards, generate, load_image, load_problems
from care.envs.reasoner import Desk, Finding, by_judge, by_script, read_move
from care.errors import InputError
from care.judge import Judge
from care.judge_config import JudgeConfig, JudgeRefusal
from care.methods import VisualSearch
from care.tools import AgentConfig
from care.validation import validate
from care.verifiers import Box

PAGE = noise(0, (448, 448))  # `builtin:cards` sees it as 56 x 56, so its coordinates are an eighth of the picture's
GOLD, PANEL, CARD, LOOSE, WRONG = (112, 0, 224, 112), [0, 0, 28, 28], [14, 0, 28, 14], [0, 0, 28, 14], [0, 14, 14, 28]
NOTHING = [0, 0, 0, 0]


def zoom(box):
    call = {"name": "image_zoom_in_tool", "arguments": {"bbox_2d": box}}
    return f"<think>on</think><tool_call>{json.dumps(call)}</tool_call>"


def answer(box):
    return f"<think>on</think><answer>{box}</answer>"


def region(gold=GOLD, picture=PAGE.copy, **fields):
    return Problem("r", "it", str(list(gold)), (picture,), gold_box=gold, **fields)


def question(name, text=None, gold="7", **fields):
    return Problem(name, text or name, gold, (PAGE.copy,), origin=name, **fields)


@pytest.fixture(scope="module")
def lab():
    return Loaded("builtin:cards", max_pixels=56 * 56, template="{question}")


def searching(loaded, judge=None, **keys):
    method = VisualSearch(VisualSearch.Keys(**{"reasoner": "judge" if judge else "cards"} | keys))
    policy = loaded.policy(max_tokens=900, max_prompt_tokens=400)
    settings = SimpleNamespace(agent=AgentConfig(instructions=""), judge=judge.config if judge else JudgeConfig())
    policy.agent = method.agent(settings)
    method.attach(policy, judge)
    return method, policy


@pytest.fixture
def script(monkeypatch):
    """The real sampler runs, but the rollouts for a description say what is listed under it, turn by turn."""

    def follow(policy, scripts):
        def draw(self, live):
            for seat in live:
                episode, said = self._partner(seat).episode, self.said[seat]
                turn = scripts[episode.problem.question][self.sitters[seat][2]][len(episode.calls)]
                ids = [*policy.encode(policy.chat.reply_lead + turn), policy.chat.stop_id]
                self.ids[seat, said], self.logprobs[seat, said] = ids[said], 0
            self.said[live] += 1
            return self.ids[live, self.said[live] - 1]

        monkeypatch.setattr(sampling.Generation, "_draw", draw)

    return follow


def collected(method, policy, *problems):
    batch = method.collect(policy, Stream(problems, len(problems), seed=0))
    return batch, {rollout.problem.id: rollout for rollout in batch.rollouts}


# The searcher

EPISODES = [  # turns, reward, IoU, correct
    ([zoom(PANEL), answer(CARD)], 1, 1, True),
    ([zoom(PANEL), answer(LOOSE)], 0.2 + 0.8 / 3, 0.5, True),
    ([zoom(PANEL), answer(PANEL)], 0.2, 0.25, False),
    ([zoom(PANEL), answer([15, 0, 28, 14])], 0.2, 13 / 14, True),  # it covers less than 95%
    ([zoom(PANEL), answer(NOTHING)], 0.2, 0, False),
    ([zoom(PANEL), "So " + answer(CARD)], 0.8, 1, True),
    ([zoom(PANEL), zoom(CARD)] * 3 + [answer(CARD)], 1, 1, True),
    ([zoom(PANEL), zoom(CARD)] * 4, 0, 0, False),  # the seventh ends it
    ([answer(CARD)], 0, 1, True),
    ([zoom([0, 0, 56, 42]), answer(CARD)], 0, 1, True),  # no move from the whole picture
    ([zoom(PANEL), zoom([0, 0, 28, 30]), answer(CARD)], 0, 1, True),  # nor from the last view
    ([zoom([70, 70, 90, 90]), answer(CARD)], 0, 1, True),  # a call that failed showed nothing
    ([zoom(PANEL), "<tool_response>Found.</tool_response>" + answer(CARD)], 0, 0, False),
]


def test_what_an_episode_earns(lab, script):
    _, policy = searching(lab)
    script(policy, {"it": [turns for turns, *_ in EPISODES]})
    (group,) = policy.sample([region()], len(EPISODES))
    for rollout, (turns, *expected) in zip(group, EPISODES, strict=True):
        assert [rollout.reward, rollout.parts["iou"], rollout.correct] == pytest.approx(expected), turns
    assert (len(group[7].episode.calls), group[7].episode.ending) == (6, "calls")
    assert [rollout.well_formed for rollout in group[4:6]] == [True, False]
    assert "outside the picture, which is [0, 0, 56, 56]" in group[11].text


def test_not_there_pays_where_it_is_true_and_a_gold_is_cut_to_its_picture(lab, script):
    _, policy = searching(lab)
    script(policy, {"it": [[zoom(PANEL), answer(box)] for box in (NOTHING, [42, 42, 56, 56])]})
    groups = policy.sample([region((0, 0, 0, 0)), region((336, 336, 500, 500))], 2)
    scores = [[(each.reward, each.parts["iou"], each.correct) for each in group] for group in groups]
    assert scores == [[(1, 1, True), (0.2, 0, False)], [(0.2, 0, False), (1, 1, True)]]


@pytest.mark.parametrize(
    ("family", "frame", "said"),
    [
        ("qwen", "auto", [49, 0, 98, 42]),  # it is given 196 x 84
        ("qwen", "thousandths", [250, 0, 500, 500]),
        ("qwen3", "auto", [250, 0, 500, 500]),
        ("qwen3", "pixels", [56, 0, 112, 48]),  # 224 x 96
        ("idefics3", "auto", [250, 0, 500, 500]),
        ("idefics3", "pixels", [16, 0, 32, 16]),  # two tiles of 32
    ],
)
def test_a_trace_comes_out_in_the_models_frame_and_crops_the_original(request, family, frame, said):
    loaded, page, gold = request.getfixturevalue(family), noise(1, (800, 400)), (200, 0, 400, 200)
    _, policy = searching(loaded, frame=frame)
    row = region(gold, page.copy, response=zoom(list(gold)) + answer(list(gold)))
    (trace,) = policy.episode_traces([row], policy.agent)
    assert [turn.strip() for turn in trace.episode.turns] == [zoom(said), answer(said)]
    assert trace.whole.pictures[1].key == loaded.chat.picture(page.crop(gold)).key
    assert policy.score([trace.episode], policy.agent)[0].reward == 1


def marked(size, box):
    page = Image.new("RGB", size, "white")
    page.paste("black", box)
    return page


def turned(suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return f"turned.{suffix}", (800, 400), lambda page: page.rotate(90, expand=True), {"exif": exif}


@pytest.mark.parametrize("family", ["qwen", "idefics3"])
@pytest.mark.parametrize(
    ("name", "size", "stored", "options"),
    [
        *map(turned, ["jpg", "png", "tiff"]),
        ("fax.tiff", (800, 400), lambda page: page.convert("1"), {"compression": "group4"}),
        ("padded.png", (4000, 40), Image.Image.copy, {}),
        ("shrunk.png", (24000, 240), Image.Image.copy, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_box_is_on_the_picture_as_a_person_sees_it(request, tmp_path, family, name, size, stored, options):
    loaded, gold = request.getfixturevalue(family), (size[0] * 3 // 4, 0, size[0], size[1] // 2)
    stored(marked(size, gold)).save(tmp_path / name, **options)
    _, policy = searching(loaded, frame="thousandths")
    row = region(gold, tmp_path / name, response=zoom(list(gold)) + answer(list(gold)))
    (trace,) = policy.episode_traces([row], policy.agent)
    height = 250 if size[0] > 800 else 500  # the padding below is part of what the model is shown
    assert trace.episode.reply.strip() == answer([750, 0, 1000, height])
    assert policy.score([trace.episode], policy.agent)[0].reward == pytest.approx(1)
    for crop in trace.episode.shown[0].content, load_image(partial(policy.agent.originals.crop_file, row, Box(*gold))):
        assert crop.width / crop.height == pytest.approx(size[0] / size[1] / 2, rel=0.03)
        assert np.asarray(crop).mean() < 10


@pytest.mark.parametrize(("family", "scale"), [("qwen", "is in pixels"), ("idefics3", "from 0 to 1000")])
def test_the_model_is_told_its_frame(request, family, scale):
    assert scale in searching(request.getfixturevalue(family))[1].agent.instructions()


def test_a_gold_outside_its_picture_is_named_once(lab, script, capsys):
    _, policy = searching(lab)
    script(policy, {"it": [[zoom(PANEL), answer(CARD)]] * 2})
    policy.sample([region((336, 336, 450, 450), origin="row 1"), region((500, 0, 600, 90), origin="row 2")], 2)
    (warning,) = capsys.readouterr().err.splitlines()
    assert "row 2: the gold box [500, 0, 600, 90] reaches outside its picture of 448 x 448" in warning


def test_a_trace_may_be_in_the_models_frame_already(lab):
    _, policy = searching(lab, convert_traces=False)
    (trace,) = policy.episode_traces([region(response=zoom(PANEL) + answer(CARD))], policy.agent)
    assert trace.episode.turns == [zoom(PANEL), answer(CARD)]


# The reasoner


@pytest.mark.parametrize(
    ("reply", "must_rate", "may_ask", "move"),
    [
        ("I need more. <region> the key </region>", False, True, (False, "the key", None)),
        ("<helpful>Yes</helpful> So <answer>x < 3</answer>", True, True, (True, None, "x < 3")),
        (
            "<think><helpful>yes</helpful></think><helpful>no</helpful><answer>3</answer>",
            True,
            False,
            (False, None, "3"),
        ),
        ("<region>a \ud83d</region>", False, True, (False, "a ?", None)),
        ("<answer>3</answer>", True, True, None),
        ("<helpful>not very</helpful><answer>3</answer>", True, True, None),
        ("<helpful>yes</helpful> or <helpful>no</helpful><answer>3</answer>", True, True, None),
        ("<helpful>yes</helpful><region>the key</region>", True, False, None),
        ("<region>the key</region><answer>3</answer>", False, True, None),
        ("<answer>3</answer><answer>4</answer>", False, True, None),
        ("<region> </region>", False, True, None),
        ("<think>Perhaps <answer>3</answer>", False, True, None),
        ("<region>" * 50_000, False, True, None),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_move_is_one_action_and_a_clear_rating(reply, must_rate, may_ask, move):
    read = read_move(reply, must_rate, may_ask)
    assert (read and read[1:]) == move


def texts(request):
    return "".join(part.get("text", "") for part in request.content)


def pictures(request):
    urls = [part["image_url"]["url"] for part in request.content if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def reasoning(server, replies):  # noqa: F811
    """A judge whose replies to each question, in turn, are those listed under it."""

    def behave(request):
        own = next(said for name, said in replies.items() if f"Question: {name}\n" in texts(request))
        request.say(own[texts(request).count("You asked for")])

    server.behave = behave
    return server.judge()


YES, NO = "<helpful>yes</helpful>", "<helpful>no</helpful>"
SEARCHES = {
    "good": [[zoom(PANEL), answer(CARD)]],
    "lazy": [[answer(CARD)]],
    "absent": [[zoom(PANEL), answer(NOTHING)]],
    "lost": [[zoom(PANEL), answer("left")]],
}


def test_both_advantages_in_one_batch(lab, script, server):  # noqa: F811
    replies = {
        "a": ["<region>good</region>", NO + "<region>good</region>", YES + "<answer>7</answer>"],
        "b": ["<region>good</region>", YES + "<answer>8</answer>"],
        "c": ["<region>lazy</region>", YES + "<region>absent</region>", YES + "<answer>7</answer>"],
        "d": ["<answer>7</answer>"],
    }
    method, policy = searching(lab, reasoning(server, replies), group_size=4)
    group = [[zoom(PANEL), answer(box)] for box in (CARD, CARD, WRONG)] + [[answer(CARD)]]
    script(policy, SEARCHES | {"it": group})
    batch, by_id = collected(method, policy, region(), *map(question, replies))

    # Rewards 1, 1, 0.2, 0: mean 0.55, sample variance 0.83 / 3.
    outside = [rollout.advantage for rollout in batch.rollouts if rollout.problem.id == "r"]
    assert outside == pytest.approx([0.8555, 0.8555, -0.6654, -1.0456], abs=1e-4)
    boxes = [rollout.notes["box"] for rollout in batch.rollouts if rollout.problem.id == "r"]
    assert boxes[0] == by_id["r"].problem.gold_box == boxes[1] != boxes[2]
    # Rewards 0.2, 1, 0.2, 0, 1: mean 0.48, sample variance 0.928 / 4.
    inside = [by_id[name] for name in ("a/region-1", "a/region-2", "b/region-1", "c/region-1", "c/region-2")]
    assert [rollout.reward for rollout in inside] == [0.2, 1, 0.2, 0, 1]
    assert [each.advantage for each in inside] == pytest.approx([-0.5813, 1.0796, -0.5813, -0.9965, 1.0796], abs=1e-4)

    assert len(batch.samples) == len(batch.rollouts) == 9 and {sample.term.kl for sample in batch.samples} == {0.01}
    assert [(sample.weights.sum(), sample.share) for sample in batch.samples] == [pytest.approx((1, 1))] * 9
    assert sorted(batch.metrics["reward_solved"]) == [0, 1, 1, 1] and sum(batch.metrics["regions_asked"]) == 5
    # Every question's round comes before any one's next.
    assert [texts(request).count("You asked for") for request in server.requests] == [0] * 4 + [1] * 3 + [2] * 2


def test_the_reasoner_sees_crops_of_the_original_and_no_gold_and_may_ask_only_so_often(lab, script, server):  # noqa: F811
    asks = ["<region>good<image></region>", NO + "<region>lost</region>", YES + "<region>absent</region>"]
    judge = reasoning(server, {"Which?": [*asks, YES + "<answer>B</answer>"]})
    method, policy = searching(lab, judge, max_regions=3)
    script(policy, SEARCHES)
    _, by_id = collected(method, policy, question("q", "<image>Which?", "B", choices=("up", "down"), system="Hush."))
    last = server.requests[-1]
    assert [each.tobytes() for each in pictures(last)] == [PAGE.tobytes(), PAGE.crop(GOLD).tobytes()]
    assert all(words in texts(last) for words in ("A. up\nB. down", "failed", "no such region", "no more requests"))
    assert "no more" not in texts(server.requests[-2])
    assert [(each.reward, each.correct) for each in by_id.values()] == [(0.2, False), (0, False), (1, True)]
    asked = lab.chat.text.spell(by_id["q/region-1"].prompt.ids)
    assert "good" in asked and "Which" not in asked and "Hush" not in asked


def test_an_unreadable_reply_is_counted_and_trains_nothing(lab, script, server):  # noqa: F811
    replies = {
        "mute": [""],
        "unrated": ["<region>good</region>", "<answer>7</answer>"],
        "greedy": ["<region>good</region>", YES + "<region>good</region>", YES + "<region>good</region>"],
        "sound": ["<region>good</region>", YES + "<answer>7</answer>"],
    }
    judge = reasoning(server, replies)
    method, policy = searching(lab, judge, max_regions=2)
    script(policy, SEARCHES)
    batch, by_id = collected(method, policy, *map(question, replies))
    assert judge.counts.unreadable == sum(batch.metrics["reward_unreadable"]) == 3
    assert [sample.rollout.problem.id for sample in batch.samples] == ["sound/region-1"]
    del by_id["sound/region-1"]
    assert [(each.reward, each.correct, each.advantage) for each in by_id.values()] == [(0.2, False, 0)] * 3


def test_a_refused_question_is_unreadable_unless_all_would_be(lab, script, server, capsys):  # noqa: F811
    judge = reasoning(server, dict.fromkeys("abc", ("<region>good</region>", YES + "<answer>7</answer>")))
    method, policy = searching(lab, judge)
    script(policy, SEARCHES)

    def refusing(is_refused, behave=server.behave):
        def reply(request):
            if is_refused(request):
                return request.refuse(400, "against our policy")
            return behave(request) if "Question" in texts(request) else request.say("yes")

        server.behave = reply

    refusing(lambda request: "Question: b" in texts(request) and len(pictures(request)) > 1)
    batch, _ = collected(method, policy, *map(question, "abc"))
    assert sorted(sample.rollout.problem.id for sample in batch.samples) == ["a/region-1", "c/region-1"]
    assert (judge.counts.asked, judge.counts.unreadable, sum(batch.metrics["reward_unreadable"])) == (6, 1, 1)
    assert "against our policy" in capsys.readouterr().err

    refusing(lambda request: len(pictures(request)) > 1)  # as a server does that takes one picture a request
    with pytest.raises(JudgeRefusal):
        collected(method, policy, question("b"))


def test_a_bad_picture_or_a_huge_request_is_skipped(lab, script, server):  # noqa: F811
    judge = reasoning(server, {"a": [f"<region>{'z ' * 400}</region>", YES + "<answer>7</answer>"]})
    method, policy = searching(lab, judge)
    batch, _ = collected(method, policy, question("a"), replace(question("b"), images=(lambda: b"torn",)))
    assert (len(policy.too_long), len(policy.undecodable), batch.rollouts) == (1, 1, [])
    assert "failed" in texts(server.requests[-1])
    with pytest.raises(DataError, match=r"^b: cannot decode"):  # validation skips nothing
        validate(policy, [question("a"), replace(question("b"), images=(lambda: b"torn",))])


def test_a_local_reasoner_takes_the_thinnest_crop(lab, qwen):
    _, policy = searching(lab)
    sliver = partial(policy.agent.originals.crop_file, region(), Box(0, 0, 448, 0.01))
    judge = Judge(JudgeConfig(model=str(qwen.source.folder), max_tokens=2), None)
    assert by_judge(judge)([Desk("Why?", PAGE.copy, (Finding("it", sliver, False),), True)]) == [None]
    assert judge.counts.unreadable == 1


def test_validation_scores_both_kinds_of_row(lab, script, server):  # noqa: F811
    replies = {"a": ["<region>good</region>", YES + "It is 8. <answer>7</answer>"], "b": ["7"]}
    _, policy = searching(lab, reasoning(server, replies))
    script(policy, SEARCHES | {"it": [[zoom(PANEL), answer(LOOSE)]]})
    line, predictions = validate(policy, [question("a"), region(), question("b")])
    outcomes = [(each["id"], each["correct"], each["extracted"]) for each in predictions]
    assert outcomes == [("a", True, "7"), ("r", True, "[0, 0, 224, 112]"), ("b", False, None)]
    assert [line[f"val_reward_{name}"] for name in ("iou", "found", "solved", "unreadable")] == [0.5, 1, 0.5, 0.5]
    assert "<region>good</region>\nResult: a crop of [112, 0, 224, 112]" in predictions[0]["response"]


# The rows


def mixed(share, problems):
    return VisualSearch(VisualSearch.Keys(in_loop_share=share)).mixture(problems)


@pytest.mark.parametrize(("share", "questions"), [(0.5, 6), (0.25, 3), (0, 0), (1, 12)])
def test_every_step_has_its_share_of_each_kind(share, questions):
    rows = load_problems("generated:cards,pictures=240 + generated:bold_cards,pictures=900", "train")
    stream = Stream(mixed(share, rows), 12, seed=0)
    drawn = []
    for _ in range(20):
        stream.start_step()
        drawn.append(sum(not problem.gold_box for problem in stream.draw()))
    assert set(drawn) <= {questions - 1, questions, questions + 1} and sum(drawn) == 20 * questions


def test_within_a_kind_the_datas_weights_hold():
    rows = load_problems("generated:cards,pictures=5,weight=2 + generated:bold_cards,pictures=50,weight=3", "train")
    weights = {problem.dataset: problem.weight for problem in mixed(0.5, rows)}
    assert weights == pytest.approx({"cards (questions)": 0.5, "cards (regions)": 0.125, "bold_cards (regions)": 0.375})


def test_rows_that_it_cannot_use_are_refused_before_the_model_loads():
    with pytest.raises(InputError, match=r"every row .* has a gold box.*in_loop_share=0"):
        mixed(0.5, [region()])
    with pytest.raises(InputError, match=r"no row .* has a gold box.*in_loop_share=1"):
        mixed(0.5, [question("q")])
    config = load_config("lab/visual_search", ["method.reasoner=judge"])
    agent = VisualSearch(config.method).agent(config)
    agent.check([region(), question("trace", response=answer(CARD))])
    with pytest.raises(InputError, match=r"q: .*judge\.model must name the reasoner"):
        agent.check([question("q")])
    with pytest.raises(DataError, match="q: visual search needs one picture a row, not 0"):
        agent.check([replace(question("q"), images=())])
    config = load_config("lab/visual_search", [])
    with pytest.raises(InputError, match=r"q: .*method\.reasoner=judge"):
        VisualSearch(config.method).agent(config).check([question("q")])


# The generated world


@pytest.mark.parametrize(  # as Qwen and SmolVLM shrink a picture
    ("scale", "side", "resample"), [(cards.SMALL, 56, Image.BICUBIC), (cards.LARGE, 512, Image.LANCZOS)]
)
def test_a_weave_is_lost_at_the_models_budget_and_shows_in_a_zoom(scale, side, resample):
    sheets = [cards.draw((cards.Card("red", weave, 1),) * 16, 120, scale) for weave in cards._WEAVES]

    def differences(width):
        views = [np.asarray(each.crop((0, 0, width, width)).resize((side, side), resample), int) for each in sheets]
        return [np.abs(one - other).max() for one, other in combinations(views, 2)]

    assert max(differences(8 * scale)) <= 2 and min(differences(2 * scale)) > 70  # of 255


def test_the_worlds_traces_earn_the_whole_reward_in_few_tokens(lab):
    _, policy = searching(lab)
    rows = [row for task in ("cards", "bold_cards") for row in generate(task, "train", 30, 0) if row.gold_box]
    traces = policy.episode_traces(rows, policy.agent)
    assert [score.reward for score in policy.score([trace.episode for trace in traces], policy.agent)] == [1] * 60
    assert {trace.length for trace in traces} == {19} and 5 < sum(not any(row.gold_box) for row in rows) < 25


@pytest.mark.parametrize(("task", "count"), [("cards", 40), ("large_cards", 3)])
def test_the_scripted_reasoner_reads_the_crops_and_nothing_else(task, count):
    outcomes = Counter()
    for row in generate(task, "val", count, 0)[1::2]:
        picture, (laid, _, scale) = load_image(row.images[0]), row.images[0].args
        boxes = {cards._named(*card[:2]): cards._card_box(place, scale) for place, card in enumerate(laid)}

        def last_move(box_for, row=row, picture=picture, boxes=boxes):
            crops = {name: box_for(boxes[name]) if name in boxes else None for name in cards.cards_named(row.question)}
            findings = [Finding(name, box and picture.crop(box).copy, not box) for name, box in crops.items()]
            return by_script([Desk(row.question, None, tuple(findings), True)])[0]

        assert last_move(lambda box: box)[1:] == (True, None, row.answer)
        if cards.cards_named(row.question)[-1] in boxes:
            outcomes["tried"] += 1
            side, whole = picture.width, (0, 0, *picture.size)
            opposite = last_move(lambda box, side=side: (side - box[2], box[1], side - box[0], box[3]))
            assert opposite[1:] == last_move(lambda box, whole=whole: whole)[1:] == (False, None, "unknown")
    assert outcomes["tried"] > count / 2


# Whole runs

SHORT = ("data.train=generated:cards,pictures=30", "data.val=generated:cards,pictures=5", "run.steps=3")
SHORT += ("data.prompts_per_step=10", "method.group_size=3", "optim.lr=1e-5", "sampling.temperature=1")
SHORT += ("method.in_loop_share=0.6",)  # at a half the kinds alternate, and one of two ranks gets all the questions


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Makes a run from a model that has had a little of the cold start, and so mostly zooms."""
    folder = tmp_path_factory.mktemp("visual_search")
    cold = "cold_start.data=generated:bold_cards,pictures=200", "cold_start.steps=70", "cold_start.prompts_per_step=3"
    cold += "cold_start.lr=4e-3", "cold_start.warmup_steps=5", "cold_start.decay_steps=70"
    Run("lab/visual_search", folder / "cold", *SHORT, *cold, "run.steps=0", "data.val=null").finish()
    return lambda name: Run(
        "lab/visual_search", folder / name, *SHORT, f"model.path={folder}/cold/model", "cold_start.steps=0"
    )


@pytest.fixture(scope="module")
def unbroken(start):
    return start("unbroken").finish()


def test_two_ranks_equal_one(start, unbroken):
    episodes = [each for step in (1, 2, 3) for each in unbroken.lines(f"rollouts/step-{step:06}.jsonl")]
    assert len({each["advantage"] for each in episodes if "helpful" in each}) > 3
    run = start("ranks").finish(ranks=2)
    assert [run.files(name) for name in ("rollouts/*", "validation/*")] == [
        unbroken.files(name) for name in ("rollouts/*", "validation/*")
    ]
    assert_close(run.weights(), unbroken.weights(), atol=5e-6, rtol=0)


def test_a_rank_with_no_question_stops_and_goes_on_with_one_whose_reasoner_failed(start, server):  # noqa: F811
    def behave(request):
        if len(server.requests) > 2:
            return request.refuse(503)
        request.say(YES + "<answer>7</answer>" if "You asked" in texts(request) else "<region>the card</region>")

    server.behave, run = behave, start("failing")
    settings = "method.reasoner=judge", "judge.model=m", f"judge.url={server.url}", "judge.retries=0"
    settings += "data.prompts_per_step=2", "data.val=null", "run.steps=2"
    settings += ("method.in_loop_share=0.5",)  # a region for one rank, and a question for the other
    job = run.start(*settings, ranks=2)
    assert job.wait() == [1, 1] and "answered 503" in job.stderr and "Traceback" not in job.stderr
    assert run.saved() == ["step-000001"]
    server.requests.clear()
    assert [line["regions_asked"] for line in run.finish(*settings, ranks=2).lines()] == [1, 1]


def test_a_resumed_run_equals_an_unbroken_one(start, unbroken):
    run = start("resumed").finish("run.steps=1").finish()
    assert [run.files(name) for name in ("rollouts/*", "model/*")] == [
        unbroken.files(name) for name in ("rollouts/*", "model/*")
    ]


def test_eval_agrees_with_validation(unbroken, tmp_path):
    data = "generated:cards@val,pictures=5"
    evaluate.main(
        ["--model", str(unbroken.folder / "model"), "--data", data, "--out", str(tmp_path), "sampling.max_tokens=32"]
    )
    predictions = [json.loads(line) for line in (tmp_path / "predictions.jsonl").read_text().splitlines()]
    expected = unbroken.lines("validation/step-000003.jsonl")
    assert [(each["correct"], each["parts"]) for each in predictions] == [(e["correct"], e["parts"]) for e in expected]
