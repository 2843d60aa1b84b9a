"""Up to six coloured tiles with a digit on each, and sums of several. A model learns it from scratch in a minute.

A reply reads each tile and adds it to the total so far. One slip anywhere gives a wrong answer from reasoning that is
otherwise right.
"""

import random
from functools import partial

from PIL import Image, ImageDraw

from .problem import Check
from .scene import Question, Scene, ask, write

_TILE = 28  # pixels, which is one token for Qwen2.5-VL
_COLOURS = {"red": "#f00", "blue": "#00f", "green": "#0f0", "yellow": "#ff0", "pink": "#f0f", "cyan": "#0ff"}
# A reading is a word, and so follows its colour with no token between. A two-layer model learns that far sooner.
_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def scene(rng: random.Random, fewest: int = 4, most: int = 6, palest: int = 0) -> Scene:
    tiles = {colour: rng.randint(1, 9) for colour in rng.sample(list(_COLOURS), rng.randint(fewest, most))}
    questions = [_question(length, tiles, rng) for length in range(1, min(len(tiles), 5) + 1)[-2:]]
    return partial(_draw, tiles, rng.randint(0, palest)), questions


def easy_scene(rng: random.Random) -> Scene:
    """Pictures with few tiles are what gets a new model started on reading them."""
    return scene(rng, 1, 3)


def faded_scene(rng: random.Random) -> Scene:
    """The ink is from black to nearly the ground's grey. A model that knows only black digits misreads pale ones."""
    return scene(rng, palest=100)


def _question(length: int, tiles: dict[str, int], rng: random.Random) -> Question:
    """The mistake is out by a little in one step, and adds up correctly from there."""
    colours = sorted(rng.sample(list(tiles), length), key=list(_COLOURS).index)

    def work(slips: dict[str, int]) -> tuple[int, str]:
        total, steps = 0, list[str]()
        for colour in colours:
            total += tiles[colour] + slips.get(colour, 0)
            steps.append(f"{colour} {_WORDS[tiles[colour]]}" + (f" makes {total}" if steps or length == 1 else ""))
        return total, f"Take {', '.join(steps)}."

    slip = {rng.choice(colours[1:] or colours): rng.choice([-1, 1, 2])}
    checklist = (Check(f"Take {colour}.", f"{colour} {_WORDS[tiles[colour]]}") for colour in colours)
    return ask(_WORDS[length], f"Add {' '.join(colours)}.", work, {}, slip, checklist)


def _draw(tiles: dict[str, int], ink: int) -> Image.Image:
    image = Image.new("RGB", (3 * _TILE, 2 * _TILE), "gray")
    pen = ImageDraw.Draw(image)
    for place, (colour, digit) in enumerate(tiles.items()):
        left, top = place % 3 * _TILE, place // 3 * _TILE
        pen.rectangle((left, top, left + _TILE // 2 - 1, top + _TILE - 1), fill=_COLOURS[colour])
        write(pen, (left + _TILE * 3 / 4, top + _TILE / 2), str(digit), 24, ink)
    return image
