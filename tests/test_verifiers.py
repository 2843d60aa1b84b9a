"""The strict reward: what it accepts and, above all, what it refuses."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from care.verifiers import Verdict, verify

HERE = Path(__file__).parent
SHAPES = ["triangle", "square", "pentagon", "hexagon"]
quick = settings(derandomize=True, deadline=None, max_examples=200)


def accepts(answer: str, gold: str, choices: list[str] | None = None) -> bool:
    return verify(f"<think>…</think><answer>{answer}</answer>", gold, choices).correct


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("46.00", "46"), ("+46.", "46"), (".5", "0.5"), ("−3", "-3"), ("$-3$", "-3"), (r"\(46\)", r"\boxed{46}"),
        ("1,234,567.5", "1234567.5"), ("1{,}234", "1234"), (r"1\,234", "1,234"), (r"1,\!234", "1234"),
        ("35%", "35"), ("35", r"35\%"), ("35 percent", "0.35"), ("0.35", "35%"),
        ("$1,200", "1200"), (r"\$5", "5 dollars"), ("-$5", "$-5"), ("€5", "5"), ("$2.5 million", "2500000"),
        ("6/8", "0.75"), (r"\frac34", "3/4"), (r"-\dfrac{3}{4}", r"\frac{-3}{4}"), ("7.5", r"\frac { 15 } { 2 }"),
        ("-3 3/4", "-3.75"), ("48/11", r"4 \frac { 4 } { 11 }"), ("1½", "1.5"),
        ("1.5E3", "1500"), (r"1.5 \times 10^{-3}", "0.0015"), ("2×10³", "2000"),
        ("72°", "72"), (r"72^{\circ}", "72 degrees"), (r"20^\circ\text{C}", "20 ℃"),
        ("9cm", "9"), ("9", "9 cm"), (r"9\text{ feet}", "9 ft"), ("9.4 square centimetres", r"9.4 \mathrm{~cm}^{2}"),
        ("60 mph", "60 miles per hour"), ("9.8 m/s²", "9.8"), ("3 years", "3"),
    ],
)  # fmt: skip
def test_equal_numbers(answer: str, gold: str) -> None:
    assert accepts(answer, gold)


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("46.0000000000000001", "46"), ("0.333333", "1/3"), ("0.3...", "0.3"), ("3", "-3"), ("--3", "-3"),
        ("1,23", "123"), ("0,123", "123"), ("1, 234", "1,234"), ("1 2", "12"), (r"\text{1}\text{2}", "12"),
        ("0.35%", "35%"), ("0.35%", "35"), ("$5", "€5"), ("$5", "5%"), ("$5 cm", "5"), ("5 million", "5"),
        ("33/4", "3 3/4"), (r"2\frac{3}{2}", "3.5"), (r"2\frac{-1}{2}", "1.5"), ("1/0", "2/0"), (r"\frac123", "1/23"),
        (r"\frac{1}{2}3", "1/23"), ("2²", "22"), ("2**3", "23"), ("2**3**4", "234"), ("5!", "5"),
        ("1e-400", "0"), ("1e999999999", "1"), ("9" * 5000, "9"), ("nan", "0"),
        ("9 m", "9 cm"), ("9 cm²", "9 cm"), ("20°F", "20°C"), ("1990s", "1990"),
        ("2x", "2"), (r"2\pi", "2"), ("2 pi", "2"), ("3 squared", "3"), ("3 fifths", "3"), (r"8 \sqrt { 3 }", "8"),
        ("4 or 5", "4"), ("4, 5", "5"), ("4-5", "4"), ("4 or more", "4"), ("not 4", "4"), ("~4", "4"), ("<4", "4"),
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_unequal_numbers(answer: str, gold: str) -> None:
    assert not accepts(answer, gold)


@pytest.mark.parametrize(
    ("answer", "gold", "correct"),
    [
        ("south\n KOREA.", "South Korea", True),
        ("**“Kay”**.", "Kay", True),
        (r"\text{Stanley Black \& Decker}", "Stanley Black & Decker", True),
        ("Berkshire Hathaway Inc.", "Berkshire Hathaway Inc", True),
        ("18–34", "18-34", True),
        ("[Italy, 22]", "[Italy , 22]", True),
        (r"$8\sqrt{3}$", r"8 \sqrt { 3 }", True),
        ("YES.", "Yes", True),
        ("false", "No", True),
        ("No answer is given", "No answer is given", True),
        ("(b)", "B", True),
        ("No", "Yes", False),
        ("yes or no", "Yes", False),
        ("Yes, or perhaps not", "Yes", False),
        ("Nigeria", "Niger", False),
        ("Korea", "South Korea", False),
        ("C", "C++", False),
        ("B, C", "B", False),
        (".", "", False),
    ],
)
def test_text(answer: str, gold: str, correct: bool) -> None:
    assert accepts(answer, gold) == correct


@pytest.mark.parametrize("gold", ["B", "(B)", "square"])
def test_choice_by_letter_text_or_both(gold: str) -> None:
    right = ["B", "b", "(B)", "B.", "B)", "Option B", "Square", "B. square", "(B) square", "B (square)", "square (B)"]
    wrong = ["A", "E", "2", "hexagon", "B. hexagon", "A. square", "B or C", "B, C", "BC", "not B", "square or hexagon"]
    assert [answer for answer in right + wrong if accepts(answer, gold, SHAPES)] == right


@pytest.mark.parametrize(
    ("choices", "gold", "right", "wrong"),
    [
        (["3", "1", "2"], "1", ["B", "1.0", "B: 1"], ["A", "2", "A: 1"]),
        (["5", "-5"], "B", ["-5", "B -5"], ["5", "B 5"]),
        (["5 cm", "5 m"], "A", ["5cm", "A. 5"], ["5", "5 m"]),
        (["0.35", "35%"], "B", ["35%"], ["0.35"]),
        (["AA", "Aa", "aa"], "Aa", ["B", "Aa"], ["AA", "aa", "aA"]),
        (["A", "B", "C"], "C", ["C", "c", "C. C"], ["B", "B, C"]),
        (["C", "A", "B"], "A", ["A", "A. C"], ["B", "C"]),
        (["(c)", "(a)", "(b)"], "(b)", ["C", "b", "C. (b)"], ["B", "(c)"]),
        (["X", "Y"], "Y", ["B", "Y", "y"], ["A", "X"]),
        (["cat", "A cat", "A and B"], "B", ["A cat"], ["A", "cat", "A and B"]),
        (["A. cat", "B. dog"], "B", ["dog", "B. dog"], ["cat", "A. dog"]),
        (["<image>", "<image>"], "B", ["B"], ["A", "<image>"]),
        (["cat", "dog", "cat"], "cat", ["A", "C", "cat"], ["B"]),
        (["cat", "dog"], "eel", ["eel"], ["A", "B"]),
    ],
)
def test_awkward_options(choices: list[str], gold: str, right: list[str], wrong: list[str]) -> None:
    assert [answer for answer in right + wrong if accepts(answer, gold, choices)] == right


@pytest.mark.parametrize(
    ("response", "extracted"),
    [
        ("The answer is 3. <answer>4</answer> The answer is 5.", "4"),
        ("<answer>Final Answer: 4</answer>", "4"),
        ("The answer is 3. No, the answer is: 4\nDone.", "4"),
        ("**Answer:**\n\n4", "4"),
        ("The answer is 4.5 because the bar is short.", "4.5"),
        ("The answer is St. Louis. It has the longest bar.", "St. Louis"),
        ("The answer is 4. Or maybe 5", "4. Or maybe 5"),
        ("The answer is A, or B", "A, or B"),
        ("Answer: C. Hexagon", "C. Hexagon"),
        ("<think>The answer is 3.</think> 4", "4"),
        ("The answer is 3.</think>4", "4"),
        ("<think>The answer is 4.</think>", None),
        ("<think>The answer is 4", None),
        ("<think>4", None),
        ("Answer: 4 <answer></answer>", None),
        ("3\n4", None),
        ("", None),
    ],
)
def test_extraction(response: str, extracted: str | None) -> None:
    assert verify(response, "A", SHAPES).extracted == extracted


KINDS = (HERE / "verifier_kinds.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("line", [line for line in KINDS if line and line[0] != "#"], ids=lambda line: line[:20])
@pytest.mark.parametrize("form", ["<answer>%s</answer>", r"So it is $\boxed{%s}$."])
def test_kinds(line: str, form: str) -> None:
    gold, right, wrong = line.split(" :: ")
    answers = [gold, *right.split(" ¦ ")]
    assert [answer for answer in answers + wrong.split(" ¦ ") if verify(form % answer, gold).correct] == answers


def test_a_value_is_found_however_it_is_announced() -> None:
    right = [
        "Final answer: $46$.", "**Final Answer**\n\n46", "### Final Answer\n46", "So.\n#### 46", "答案：46。",
        "Adding gives 120-74.\n\n**46**", "The answer to the question is 46.", "The answer would be 46", "46<|im_end|>",
        "Final Answer: 46 (120 - 74)", "The answer is 46, which is the gap.", "The answer is:\n$$46$$", r"\fbox{46}",
        "The answer is 46. This answer is consistent with the chart.", "The total is 46.", "There are 46 apples.",
        r"$\boxed{46}$ or $\boxed{46}$", r"\boxed{23}. Wait, no: \boxed{46}", r"\boxed{46}" + " Checked." * 50_000,
        "The answer is 46!", r"So $\boxed 46$.", "<ANSWER>46</ANSWER>", "<|begin_of_box|>46<|end_of_box|>",
        r"So \boxed{46}, in \boxed{} as asked.", "**Answer**\n46", "46\n\nThe bar shows it.", "Answer: 46\n\n**46**",
        "<answer>The bar is short. The answer is 46.</answer>", "<answer>The answer is 46 because 40 + 6.</answer>",
        "Add 6.\nSo the total is **46**.", "The answer is 46, the sum of both.", "The answer is 46, which is 92/2",
    ]  # fmt: skip
    wrong = [
        r"\boxed{3} or \boxed{46}", r"\boxed{46} or \boxed{3}", r"\boxed{3}, \boxed{46}", r"\boxed{4}\boxed{6}",
        r"\boxed{46} (or 47)", r"\boxed{46}, no wait \boxed{3}", r"\boxed{46", "The answer is not 46",
        "The answer is 46. It could also be 47.", "Answer: 45 or Answer: 46", "The answer is 46, but it may be 47",
        "The total is not 46.", "Maybe the total is 46.", "The total is 45 or 46.", "The wrong answer is 46",
        "If the answer is 46, then it fails.", "I do not think the answer is 46.", "<answer>45\n46</answer>",
        "The answer is $46!$", "The answer is 46! Or 47.", "<ANSWER>45</ANSWER> or <ANSWER>46</ANSWER>",
        "<answer>45</answer>, <answer>46</answer>", r"<answer>45</answer> or \boxed{46}", "<answer>46</answer> or 47",
        r"\boxed{45} to \boxed{46}", r"\boxed{45}-\boxed{46}", r"\boxed{46}/47", r"\boxed{46} or more.",
        r"\boxed{45}. Another possibility is \boxed{46}", "Answer: 46\n47\n48", "The answer is 46, as well as 47",
        "The answer is 46. No wait, it is 47.", "The answer is 45. Alternatively, the answer is 46.",
        "One possibility is 46", "<answer>Final Answer: 45 or Final Answer: 46</answer>",
    ]  # fmt: skip
    assert [reply for reply in right + wrong if verify(reply, 46).correct] == right


def test_an_option_is_found_however_it_is_announced() -> None:
    right = [
        "The answer is (C).", "Answer: C) pentagon", "**C.** pentagon", "Option C is correct.", "I choose C.",
        "C is the correct answer.", "C. It has five sides.", "C\n\nIt has five sides.", "The answer is C (five sides).",
        "The answer is a pentagon.", "The answer is C, not A.", "Answer: C. A triangle has three sides.",
        r"\boxed{\textbf{(C)}\ \text{pentagon}}", "The answer is C. I am sure.", "Answer: C\n\nA is wrong",
        "Option C is correct. Option D has six sides.", "C, because it has five sides.", "I think it's C.",
        "The answer is C, I counted.", "The answer is C; A has too few sides.", "It has five sides.\n\nC",
        "The closest is:\n\nC. pentagon", "**Answer: C** (pentagon)", "The answer is C. It is 5.",
    ]  # fmt: skip
    wrong = [
        "Answer: C, D", "Answer: (C) (D)", "Answer: Cannot tell", "A B C D", "C is wrong", "Answer: C\nor D",
        "Answer: C. D.", "Answer: C. D is also right.", "C. pentagon\nD. hexagon", "Answer:\nC. pentagon\nD. hexagon",
        "Answer: C (or D)", "C. It is the hexagon", "C. maybe something else", "C or D is correct", "(C) 6",
        "C is correct. D is correct.", "The answer is C. And D.", "The answer is C, as is D", "Answer: C\nD\nA",
        "A.\nB.\nC.", "The answer is C. Actually it's D.", r"\boxed{B} is correct or \boxed{C} is correct",
        r"\boxed{pentagon} or hexagon", "The answer is C and I", "C, because D is not ruled out",
    ]  # fmt: skip
    assert [reply for reply in right + wrong if verify(reply, "C", SHAPES).correct] == right


@pytest.mark.parametrize("gold", ["B, D", "BD", "B\nD", "square and hexagon"])
def test_several_options_must_all_be_named(gold: str) -> None:
    right = ["B, D", "D and B", "DB", "(B), (D)", "hexagon, square", "B. square, D. hexagon"]
    wrong = ["B", "B, C", "B, C, D", "B or D", "square or hexagon"]
    assert [answer for answer in right + wrong if accepts(answer, gold, SHAPES)] == right


def test_any_alias_may_match() -> None:
    assert [verify(reply, ["NYC", "New York"]).correct for reply in ("new york", "NYC", "York")] == [True, True, False]


@pytest.mark.parametrize("piece", ["{", "(", "9", "9^", "\\boxed{", "Answer: ", "<think></think>\\boxed{", "<answer>"])
@pytest.mark.parametrize("size", [900, 1_000_000])
def test_a_flood_is_just_wrong(piece: str, size: int) -> None:
    flood = piece * (size // len(piece))
    assert not any(verify(reply, "46").correct for reply in (flood, f"\\boxed{{{flood}}}", f"Answer: {flood}"))


def test_verdict_says_why() -> None:
    assert verify("**Answer: 4**", "4").reason == "same number"
    assert verify("cat", "dog") == Verdict(False, "cat", "different text")
    assert verify("A/B", "A", SHAPES) == Verdict(False, "A/B", "does not name the right option alone")
    assert verify("<think>", "4") == Verdict(False, None, "no answer")


CASES = [json.loads(line) for line in (HERE / "verifier_cases.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["why"][:40])
def test_faults_of_other_verifiers(case: dict[str, Any]) -> None:
    assert verify(case["response"], case["gold"], case["choices"]).correct == case["correct"]


def test_real_golds_verify_against_themselves(real_data: Path) -> None:
    samples = real_data / "samples"
    charts = [row["label"] for path in samples.glob("chartqa/*/*.json") for row in json.loads(path.read_bytes())]
    figures = [json.loads(path.read_bytes()) for path in samples.glob("geometry3k/*/*/data.json")]
    assert charts and figures
    assert [gold for gold in charts if not accepts(gold, gold)] == []
    for row in figures:
        letter, choices = row["answer"], row["choices"]
        gold = choices["ABCD".index(letter)]
        assert accepts(gold, gold) and accepts(letter, gold, choices)
        assert all(accepts(other, gold) == (other == gold) for other in choices)


def test_graded_golds_verify_against_themselves(real_data: Path) -> None:
    rows = [json.loads(line) for path in real_data.glob("graded/*.jsonl") for line in path.read_bytes().splitlines()]
    golds = {(str(row["answer"]), tuple(map(str, row["choices"] or ()))) for row in rows if row["answer"]}
    golds |= {(row["answer"], ()) for row in json.loads((real_data / "samples/mathverse/testmini.json").read_bytes())}
    assert [gold for gold, choices in golds if not verify(f"\\boxed{{{gold}}}", gold, choices).correct] == []


PIECES = [*"0123456789 .,/-{}()$%^*e\\\nAB²", "\\frac", "\\boxed{", "\\text{", "<answer>", "</answer>", "Answer:", "cm"]
noise = st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@quick
@given(noise, noise, st.none() | st.lists(noise, max_size=3))
def test_any_strings_get_a_verdict(response: str, gold: str, choices: list[str] | None) -> None:
    verdict = verify(response, gold, choices)
    assert verdict.extracted in response if verdict.extracted else not verdict.correct


@st.composite
def spellings(draw: st.DrawFn, value: Fraction) -> str:
    """One way to write a value with at most three decimal places."""
    sign, size = "-" * (value < 0), abs(value)
    whole, thousandths = divmod(int(size * 1000), 1000)
    forms = [
        f"{whole}.{thousandths:03}",
        f"{whole:,}.{thousandths:03} cm",
        f"{whole} {thousandths}/1000",
        f"{size.numerator}/{size.denominator}",
        rf"\frac{{{size.numerator}}}{{{size.denominator}}}",
        f"{size * 1000}e-3",
    ]
    return sign + draw(st.sampled_from(forms))


@quick
@given(st.data(), st.integers(-(10**20), 10**20))
def test_numbers_match_only_when_equal(data: st.DataObject, thousandths: int) -> None:
    gold = Fraction(thousandths, 1000)
    for answer in (gold, -gold, gold * 10, gold * 100, gold + Fraction(1, 1000)):
        assert accepts(data.draw(spellings(answer)), data.draw(spellings(gold))) == (answer == gold)


@quick
@given(st.lists(st.integers(-50, 50).filter(bool), min_size=4, max_size=4), st.integers(2, 9))
def test_algebra_matches_only_when_equal(numbers: list[int], k: int) -> None:
    a, b, c, slip = numbers
    for error in (0, slip):
        assert accepts(f"x^2 {a + b:+}x {a * b + error:+}", f"(x {a:+})(x {b:+})") == (not error)
        assert accepts(f"{-k * a}x = {k * b}y {k * c + error:+}", f"{a}x {b:+}y {c:+} = 0") == (not error)
        assert accepts(rf"\sqrt{{{k * a * a + error}}}", rf"{abs(a)} \sqrt {{ {k} }}") == (not error)
        assert accepts(rf"\{{{b}, {a + error}\}}", f"{a} and {b}") == (not error)


def test_import_loads_no_model_library() -> None:
    code = "import sys, care.verifiers; print(sorted({'torch', 'transformers'} & sys.modules.keys()))"
    result = subprocess.run([sys.executable, "-c", code], cwd=HERE.parent, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[]"


@pytest.mark.parametrize(
    "hedge",
    [r"\boxed{4} \boxed{5}", r"3, 4 or \boxed{5}", r"not \boxed{5} but 6", r"\boxed{5} or 6", r"4, \boxed{5}, 6"],
)
def test_a_box_does_not_excuse_a_hedge_in_the_answer_tags(hedge):
    assert not verify(f"<answer>{hedge}</answer>", "5").correct
    assert verify(r"<answer>2 + 3 = \boxed{5}.</answer>", "5").correct
