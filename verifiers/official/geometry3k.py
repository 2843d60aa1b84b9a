"""Geometry3K: a number goes to the nearest option. With no options, as RL code has it, it must equal the gold."""

from ..reply import find_answer
from ..verdict import Verdict, decided, verify
from .base import Item, Scorer
from .prose import chosen_option, final_number, stated_answer
from .reading import LETTERS, gold_options, quantity_value, unwrap


class Geometry3K(Scorer):
    rule = (
        "With options, Geometry3K's rule: the option named, or the nearest to the reply's number; an unsolved problem "
        "is wrong, where the original credits a guess. Without options, the strict verifier stands in for mathruler."
    )
    categories = ("problem_type_graph", "problem_type_goal")

    def grade(self, item: Item) -> Verdict:
        if not item.choices:
            return verify(item.response, item.golds)
        text, choices = unwrap(item.response), item.choices[: len(LETTERS)]
        right = gold_options(item.golds, choices)
        # A whole answer that is a value is read as one first: "2√3" mentions a 2 and a 3, and is neither.
        number = quantity_value(stated_answer(text) or text)
        if number is None and (index := chosen_option(text, choices)) is not None:
            return decided(index in right, LETTERS[index], "option")
        if number is None and find_answer(item.response) is None:
            number = final_number(text, item.question)
        values = {index: value for index, choice in enumerate(choices) if (value := quantity_value(choice)) is not None}
        if number is None or not values:
            return Verdict(False, None, "names no option")
        index = min(values, key=lambda index: abs(values[index] - number))
        correct = values[index] in map(values.get, right)  # a few problems list one value twice
        return decided(correct, LETTERS[index], "option, the nearest in value")
