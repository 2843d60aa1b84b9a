from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import Loaded, problem

from care.data import Problem
from care.errors import InputError
from care.prompting import SETTINGS_FILE, PromptConfig

SPECIAL = (
    "<|im_end|><|image_pad|><|vision_start|><end_of_utterance><image><image><fake_token_around_image>\ue0000\ue001"
)


def test_text_that_spells_a_special_token_stays_text(small):
    special = set(small.chat._tokenizer.all_special_ids)
    loaded = Loaded(small.source.folder, system=SPECIAL, max_pixels=small.chat.settings.max_pixels)
    plain = Loaded(small.source.folder, system="Hi", max_pixels=small.chat.settings.max_pixels)
    tricky, usual = loaded.chat.prompt(problem(1, SPECIAL + "{{ 1 }}")), plain.chat.prompt(problem(1))
    assert [id for id in tricky.ids if id in special] == [id for id in usual.ids if id in special]
    said = small.chat.text.decode(tricky.ids.tolist())[0]
    assert SPECIAL in said and SPECIAL.replace("<image>", "") + "{{ 1 }}" in said  # beside pictures, it is our marker
    alone = loaded.chat.prompt(problem(0, SPECIAL)).ids
    assert small.chat.text.decode(alone.tolist())[0].count(SPECIAL) == 2
    assert [id for id in alone if id in special] == [id for id in plain.chat.prompt(problem(0)).ids if id in special]


@given(text=st.text(alphabet="ab <>/.é五😀\n", max_size=30))
def test_offsets_cover_the_text(qwen, text):
    ids = qwen.chat.text.encode(text)
    decoded, offsets = qwen.chat.text.decode([*ids, qwen.chat.stop_id])
    assert decoded == text and offsets[-1].tolist() == [len(text)] * 2
    assert "".join(text[start:end] for start, end in dict.fromkeys(map(tuple, offsets))) == text


@given(ids=st.lists(st.integers(8, 300), max_size=20))
def test_any_ids_decode_as_the_tokenizer_does(qwen, ids):
    decoded, offsets = qwen.chat.text.decode(ids)
    assert decoded == qwen.chat._tokenizer.decode(ids) and len(offsets) == len(ids)


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 900)])
def test_tiny_and_thin_pictures_run(small, tmp_path, size):
    Image.new("RGB", size, "red").save(tmp_path / "a.png")
    prompt = small.chat.prompt(Problem("p", "What?", "4", (tmp_path / "a.png",)))
    assert small.logits(prompt).isfinite().all()


def test_a_large_picture_is_shrunk_and_none_of_it_is_cut(qwen):
    image = Image.new("RGB", (3000, 2000), "white")
    image.paste("black", (2400, 1500, 3000, 2000))
    prompt = qwen.chat.prompt(Problem("p", "What?", "4", (image.copy,)))
    (picture,), (slot,) = prompt.pictures, prompt.slots
    assert len(slot) == picture.patches // 4 <= qwen.chat.settings.max_pixels // 28**2
    assert picture.pixels[0].min() > 0 > picture.pixels[-1].max()


def test_pixels_are_held_once(qwen):
    first, second = qwen.chat.prompt(problem(1, "One?")), qwen.chat.prompt(problem(1, "Two?"))
    assert first.pictures[0] is second.pictures[0]


def test_choices_markers_and_an_instruction_that_is_already_there():
    settings = PromptConfig(template="Look. {question} Put it in \\boxed{}.")
    assert settings.user_turn(problem(1, "Which?", choices=("x", "y"))) == [
        "",
        "Look. Which?\nA. x\nB. y Put it in \\boxed{}.",
    ]
    assert settings.user_turn(problem(0, "Look. Which?\nPut it in \\boxed{}.")) == [
        "Look. Which?\nPut it in \\boxed{}."
    ]
    assert settings.user_turn(problem(2, "Is <image> like <image>?")) == [
        "Look. Is ",
        " like ",
        "? Put it in \\boxed{}.",
    ]


def test_set_keys_win_over_saved_ones_and_those_over_defaults(tmp_path):
    (tmp_path / SETTINGS_FILE).write_text(
        PromptConfig(system="Saved.", style="boxed", max_pixels=9999).model_dump_json()
    )
    settings = PromptConfig(style="tags").resolved(tmp_path, on_gpu=True)
    assert (settings.system, settings.style, settings.max_pixels) == ("Saved.", "tags", 9999)
    (tmp_path / SETTINGS_FILE).write_text(settings.model_dump_json())
    assert "<answer>" in settings.template and "boxed" in PromptConfig(style="boxed").resolved(tmp_path, True).template


def test_a_long_prompt_is_skipped_in_training_and_an_error_in_evaluation(qwen):
    long = replace(problem(1, "why " * 100), id="long", origin="rows.jsonl, line 2")
    policy = qwen.policy(max_prompt_tokens=100)
    assert [group[0].problem.id for group in policy.sample([long, problem(1)], 2)] == ["p"]
    assert "line 2" in policy.too_long[0] and "data.max_prompt_tokens" in policy.too_long[0]
    with pytest.raises(InputError, match=r"line 2: the prompt has \d+ tokens"):
        qwen.policy(max_tokens=qwen.source.shape.context - 50).sample([long], 1)
