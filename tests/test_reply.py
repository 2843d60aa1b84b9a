"""Where the reasoning and the answer lie in a reply, and whether it has the format."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from care.verifiers import THINK_OPEN, Span, Style, close_reply, parse_reply, verify


def content(text: str, span: Span | None) -> str | None:
    return None if span is None else text[span[0] : span[1]]


def test_spans_are_character_offsets() -> None:
    reply = parse_reply("<think>é4</think><answer> 4\n</answer>")
    assert (reply.think, reply.answer, reply.reasoning_end) == ((7, 9), (26, 27), 9)


@pytest.mark.parametrize(
    ("text", "think", "answer"),
    [
        ("<think> a </think><answer>4</answer>", " a ", "4"),
        ("<think></think>4", "", None),
        (r"<think>a</think>so \boxed{ \frac{1}{2} }.", "a", r"\frac{1}{2}"),
        (r"<answer>so \boxed{4}.</answer>", None, "4"),
        (r"<answer>3</answer> \boxed{4}", None, "4"),
        (r"\boxed{3} <answer>4</answer>", None, "4"),
        ("<answer>3</answer><answer>4</answer>", None, "4"),
        ("<answer>3<answer>4</answer>5</answer>", None, "4"),
        ("<answer>3</answer><answer>4", None, "3"),
        (r"\boxed{3} \boxed{4", None, "3"),
        (r"\boxed{oops \boxed{4}", None, "4"),
        (r"\boxed{\left\{ 4 \right.}", None, r"\left\{ 4 \right."),
        ("<answer>3</answer><answer> </answer>", None, None),
        (r"<answer>\boxed{}</answer>", None, None),
        ("<think><answer>4</answer></think>", "<answer>4</answer>", None),
        (r"<think>\boxed{4}", None, None),
        (r"\boxed{4}</think>", None, None),
        ("<answer>4<think>a</think></answer>", "a", None),
        ("<think>a</think><answer>4</answer><think><answer>5</answer>", "a", "4"),
        ("<think>a</think><answer>4</answer></think>", "a", "4"),
        ("", None, None),
    ],
)
@pytest.mark.parametrize("style", ["tags", "boxed"])
def test_spans(text: str, think: str | None, answer: str | None, style: Style) -> None:
    reply = parse_reply(text, style)
    assert (content(text, reply.think), content(text, reply.answer)) == (think, answer)


@pytest.mark.parametrize(
    ("text", "styles"),
    [
        ("<think>a</think><answer>4</answer>", {"tags"}),
        ("\n<think>\na\n</think>\n\n<answer>\n4\n</answer>\n", {"tags"}),
        (r"<think>a</think><answer>\boxed{4}</answer>", {"tags", "boxed"}),
        (r"<think>a</think>It is \boxed{4}.", {"boxed"}),
        ("<think> </think><answer>4</answer>", set()),
        ("<think>a</think><answer> </answer>", set()),
        ("Well <think>a</think><answer>4</answer>", set()),
        ("<think>a</think>so<answer>4</answer>", set()),
        ("<think>a</think><answer>4</answer>.", set()),
        ("<think>a</think><answer>4</answer><answer>4</answer>", set()),
        ("<think>a<answer>3</answer></think><answer>4</answer>", set()),
        ("<answer>4</answer><think>a</think>", set()),
        ("<think>a</think><answer>4", set()),
        ("<answer>4</answer>", set()),
        (r"<think></think>\boxed{4}", set()),
        (r"<think>a</think>\boxed{ }", set()),
        (r"<think>a</think>\boxed{4", set()),
        (r"<think>\boxed{4}</think>", set()),
        (r"\boxed{4}<think>a</think>", set()),
        (r"<think>a</think><think>b</think>\boxed{4}", set()),
        (r"a</think>\boxed{4}", set()),
    ],
)
def test_well_formed(text: str, styles: set[Style]) -> None:
    assert {style for style in ("tags", "boxed") if parse_reply(text, style).well_formed} == styles


@pytest.mark.parametrize(
    ("kept", "cut"),
    [
        ("<think>a", "</think><answer>4</answer></think>"),
        (r"<think>a \boxed{3} b", "</think>"),
        ("<think>a ", r"<answer>\boxed{4}"),
        ("<think>a ", r"\boxed{4}<answer>"),
        ("<think>cut off at the c", ""),
    ],
)
def test_reasoning_end(kept: str, cut: str) -> None:
    assert parse_reply(kept + cut).reasoning_end == len(kept)


@pytest.mark.parametrize(("style", "ending"), [("tags", "</think><answer>4</answer>"), ("boxed", r"</think>\boxed{4}")])
def test_close_reply_completes_the_format(style: Style, ending: str) -> None:
    assert close_reply("4", style) == ending
    assert parse_reply(f"{THINK_OPEN}a{ending}", style).well_formed


PIECES = ["<think>", "</think>", "<answer>", "</answer>", "<answer>3</answer>", "\\boxed{", "}", "{", "\\", " ", "4"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_the_answer_span_is_what_is_graded(text: str) -> None:
    if span := parse_reply(text).answer:
        assert content(text, span) == verify(text, "4").extracted
