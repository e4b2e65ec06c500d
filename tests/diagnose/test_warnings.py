import json
import random
from pathlib import Path

import pytest
import torch

import tensorlab as tl
from tensorlab.diagnose.watchers.families import FAMILIES
from tensorlab.errors import UserError
from tests.support.reports import reports
from tests.support.traced import snippets, traced

CASES = Path(__file__).parents[1] / "cases"
REPORTED = json.loads((CASES / "mistakes.json").read_text(encoding="utf-8"))
SILENT = [case for case in REPORTED if case["kind"] == "silent"]
MISTAKES = dict(snippets((CASES / "trace_mistakes.txt").read_text(encoding="utf-8")))
CORRECT = dict(snippets((CASES / "trace_correct.txt").read_text(encoding="utf-8")))


@pytest.mark.parametrize("case", SILENT, ids=lambda case: case["id"])
def test_a_reported_mistake_gets_one_warning_in_the_expected_words(case):
    (warning,) = traced(case["code"]).warnings
    assert [word for word in case["must_mention"] if word not in str(warning).lower()] == []
    assert "\nFix: " in str(warning)
    assert "\nLesson: " in str(warning)


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["id"])
def test_no_fixed_version_is_warned_of(case):
    assert traced(case["fixed"]).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("heading", MISTAKES)
def test_a_variation_is_blamed_on_the_right_line(heading):
    code = MISTAKES[heading]
    line = next(number for number, text in enumerate(code.splitlines(), 1) if text.endswith("# <-"))
    assert [(each.kind, each.line.number) for each in traced(code).warnings] == [(heading.split(":")[0], line)]


@pytest.mark.slow
@pytest.mark.parametrize("heading", CORRECT)
def test_correct_code_stays_quiet(heading):
    assert traced(CORRECT[heading]).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("heading", list(CORRECT)[::3])
def test_correct_code_stays_quiet_without_its_source(heading):
    assert traced(CORRECT[heading], source=False).warnings == []


@pytest.mark.parametrize(
    ("words", "code"), [pytest.param(words, code, id=bug) for bug, (words,), code in reports("trace_advice.txt")]
)
def test_the_advice_fits_the_bug(words, code):
    (warning,) = traced(code).warnings
    assert words in str(warning)


def test_one_kind_can_be_silenced():
    def kinds(**options):
        with tl.trace(**options) as t:
            x = torch.ones(3, 1)
            x.half()
            (x - torch.ones(3)).mean()
        return [warning.kind for warning in t.warnings]

    assert kinds() == ["discarded result", "outer broadcast"]
    assert kinds(ignore="outer broadcast") == ["discarded result"]
    assert kinds(ignore=kinds()) == []
    with pytest.raises(UserError, match="Did you mean 'outer broadcast'"):
        tl.trace(ignore="outer-broadcast")


def test_weights_that_hold_nan_are_not_to_be_replaced():
    (warning,) = traced("w = torch.full((2,), torch.nan, requires_grad=True)\n(w * w).sum().backward()").warnings
    assert "`w` already holds NaN" in warning.cause
    assert "nan_to_num" not in warning.fix


def test_every_family_has_variations_and_is_in_the_manual():
    manual = (CASES.parents[1] / "docs" / "trace.md").read_text(encoding="utf-8")
    kinds = {family.kind for family in FAMILIES}
    assert kinds == {heading.split(":")[0] for heading in MISTAKES}
    assert [kind for kind in kinds if f"`{kind}`" not in manual] == []


def test_code_is_quoted_as_it_was_written():
    (warning,) = traced("x, y = torch.rand(4, 1), torch.rand(4)\nloss = (6/3*x.exp() - y[:4]).mean()").warnings
    assert warning.cause.startswith("`(6/3*x.exp())` has shape (4, 1) and `y[:4]` has shape (4,)")


def test_nan_in_the_data_is_not_blamed_on_the_prediction():
    code = (
        "w = torch.ones(2, requires_grad=True); y = torch.tensor([1, torch.nan])\n(w - y).square().nansum().backward()"
    )
    (warning,) = traced(code).warnings
    assert "`y` already holds NaN" in warning.cause


def test_a_write_by_numpy_is_seen_after_the_variables_are_gone():
    code = "def show():\n    x = torch.ones(3)\n    a = x.numpy()\n    a *= 2\n    return x\nshow()"
    assert [warning.kind for warning in traced(code).warnings] == ["write into NumPy memory"]


@pytest.mark.parametrize("seed", range(30))
def test_nan_is_blamed_on_the_first_line_whose_result_is_not_finite(seed):
    choices = ["{}.sqrt()", "{}.log()", "{} - 1", "{} * 2", "{}.acos()", "{}.abs()", "{}.tanh()", "{}.flip(0)"]
    steps = random.Random(seed).choices(choices, k=5)
    lines = [
        "x0 = torch.tensor([0.3, 0.8, 1.7])",
        *(f"x{n + 1} = {step.format(f'x{n}')}" for n, step in enumerate(steps)),
    ]
    held = {"torch": torch}
    exec("\n".join(lines), held)
    spoilt = [n + 1 for n in range(6) if not held[f"x{n}"].isfinite().all()]
    warnings = traced("\n".join([*lines, "total = x5.sum().item()"])).warnings
    assert [(one.kind, one.line.number) for one in warnings] == [("NaN result", line) for line in spoilt[:1]]
