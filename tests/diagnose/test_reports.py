"""What learners report, errors inside other libraries, and the messages of devices that are not here."""

import random
import tempfile

import numpy as np
import pytest
import torch

import tensorlab as tl
from tests.support.cells import error_of, run_cell, with_line
from tests.support.reports import GIVEN, reports

FILES = ("reports.txt", "refusals.txt", "programs.txt")
CASES = [pytest.param(words, code, id=source) for name in FILES for source, words, code in reports(name)]


@pytest.fixture(autouse=True)
def repeatable_and_tidy(monkeypatch, tmp_path):
    """Some of the programs draw with NumPy or `random`, and some write files."""
    random.seed(0)
    np.random.seed(0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def assert_explained(words, code):
    error = error_of(code, **GIVEN)
    explanation = tl.explain(error)
    assert explanation is not None, error
    assert [word for word in words if word.lower() not in explanation.card.words.lower()] == [], explanation.card.words
    if line := explanation.data["code"]:
        assert run_cell(with_line(code, error, line), **GIVEN)[1] is None
    return explanation.card.words


@pytest.mark.slow
@pytest.mark.parametrize(("words", "code"), CASES)
def test_report(words, code):
    assert_explained(words, code)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "code"), [pytest.param(*case, id=source) for source, *case in reports("no_line.txt")]
)
def test_no_line_is_offered_that_would_only_move_the_error_or_hide_it(words, code):
    assert_explained(words, code)
    assert tl.explain(error_of(code, **GIVEN)).data["code"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unfounded", "code"), [pytest.param(word, code, id=truth) for truth, (word,), code in reports("unfounded.txt")]
)
def test_an_error_is_not_put_down_to_what_did_not_cause_it(unfounded, code):
    assert unfounded not in str(tl.explain(error_of(code, **GIVEN)))


@pytest.mark.parametrize(
    ("call", "words", "unfounded"),
    [
        ("model = gpt()\nmodel(torch.ones(1, 20).long())", ["20 tokens long", "model.transformer.wpe"], "vocabulary"),
        ("model = bert()\nmodel(ids, labels=torch.tensor([1, 2]))", ["class 2", "num_labels"], "which is"),
        ("model = gpt()\nmodel(ids, labels=ids[:, 1:])", ["`ids[:, 1:]`", "shifts the labels itself"], "argmax"),
        ("model = gpt()\ntorch.softmax(model(ids), -1)", ["`model(ids)`", ".logits"], "NumPy"),
        ("model = bert()\nmodel(ids[0])", ["`ids[0]` has shape (8,)", "batch dimension"], "input_shape"),
        ("nn.Embedding(9, 2)(ids.to(torch.uint16))", ["uint16", ".long()"], "float"),
        ("x = rand(4, 3, 2, 2).flatten()\nnn.Linear(12, 2)(x)", ["4 × 12", "Fix: keep the batch"], "transpose"),
        ("nn.CosineEmbeddingLoss()(rand(3, 4), rand(3, 4), torch.ones(3, 1))", ["(3, 1)"], "Cross-entropy"),
        ("p = rand(5, 1)\nF.mse_loss(p.view(-1), torch.ones(10))", ["last batch"], "also runs"),
        ("nn.Sequential(nn.Conv2d(1, 8, 1), nn.BatchNorm2d(4))(rand(2, 1, 4, 4))", ["8 channels"], "seem to be last"),
        ("F.binary_cross_entropy(rand(3) + 2, rand(3))", ["logits", "BCEWithLogitsLoss"], "softmax"),
    ],
)
@pytest.mark.slow
def test_nothing_false_is_said(call, words, unfounded):
    assert unfounded not in assert_explained(words, f"ids = torch.ones(2, 8).long()\n{call}")


def test_a_signal_with_one_channel_is_not_turned_on_its_side():
    assert tl.explain(error_of("nn.Conv1d(10, 4, 1)(torch.rand(2, 1, 10))")).data["code"] is None


def test_a_surrounding_trace_names_the_line_that_overwrote_a_saved_tensor():
    code = """
class Block(nn.Linear):
    def forward(self, x):
        x += F.linear(x, self.weight)
        return x
with tl.trace():
    nn.Sequential(nn.Linear(4, 4), Block(4, 4))(rand(2, 4)).sum().backward()
"""
    assert_explained(["line 3 in forward", "`x += F.linear(x, self.weight)`", "module `[1]`"], code.strip())


@pytest.mark.parametrize(
    ("message", "family", "advice"),
    [
        (
            "CUDA error: device-side assert triggered\nFor debugging consider passing",
            "device-assert",
            "restart the kernel",
        ),
        ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total", "out-of-memory", "smaller batch"),
        (
            "MPS backend out of memory (MPS allocated: 9.01 GB, other allocations: 1 MB",
            "out-of-memory",
            "smaller batch",
        ),
        ("Expected a 'cuda' device type for generator but found 'cpu'", "device-mismatch", "Generator(device="),
        ("You set `ignore_mismatched_sizes` to `False`, thus raising", "checkpoint", "ignore_mismatched_sizes=True"),
        ("cudnn RNN backward can only be called in training mode", "no-grad-fn", "model.train()"),
        ("Placeholder storage has not been allocated on MPS device!", "device-mismatch", ".to("),
        ("Tensor for argument input is on cpu but expected on mps", "device-mismatch", ".to("),
        (
            "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.",
            "device-missing",
            ".float()",
        ),
        (
            "Caught RuntimeError in DataLoader worker process 0.\nOriginal Traceback (most recent call last):\n"
            '  File "collate.py", line 272, in collate_tensor_fn\n'
            "RuntimeError: stack expects each tensor to be equal size, but got [3] at entry 0 and [5] at entry 1\n",
            "cat-stack",
            "pad",
        ),
    ],
)
def test_a_message_from_elsewhere(message, family, advice):
    explanation = tl.explain(RuntimeError(message))
    assert explanation.data["family"] == family
    assert advice in explanation.data["fix"]


def test_gradients_that_are_switched_off_for_good_are_named():
    with torch.set_grad_enabled(False):
        assert_explained(["set_grad_enabled(False)", "enable_grad"], "mlp()(rand(2, 4)).sum().backward()")
