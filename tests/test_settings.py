"""YAML as people type it."""

import pytest

from care.errors import InputError
from care.strict_yaml import parse_yaml


@pytest.mark.parametrize("text", ["010", "1:30", "2024-01-02", "2024-13-45"])
def test_what_yaml_would_misread_stays_text(text):
    assert parse_yaml(f"a: {text}\nb: [0, -12, 1_000]", "c.yaml") == {"a": text, "b": [0, -12, 1000]}


@pytest.mark.parametrize("latex", [r"\boxed{}", r"\frac12", r"\text{cm}"])
def test_latex_is_never_eaten_by_double_quotes(latex):
    with pytest.raises(InputError, match=r"c.yaml, line 2: .*use single quotes"):
        parse_yaml(f'a: 1\nb: "Use {latex}"', "c.yaml")
    escaped = latex.replace("\\", "\\\\")
    assert parse_yaml(f"""['{latex}', "{escaped}", "a\\tb\\nc"]""", "c.yaml") == [latex, latex, "a\tb\nc"]


@pytest.mark.parametrize(("text", "cause"), [("a: 1\n---\nb: 2", "a single document"), ("[" * 999, "too deeply")])
def test_the_cause_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text, "c.yaml")
