"""Translates the negative log likelihood, which ends a cross entropy, and the squared error."""

from typing import Any

import torch
from torch.fx import Node

from npu_mlir._gathers import Lookup, checked, gather, gather_along, is_position, look_up
from npu_mlir._layouts import is_same_size
from npu_mlir._mlir import Unsupported, Value
from npu_mlir._ops import Call, translates
from npu_mlir._terms import Term, example_of, finish, number, term, wide
from npu_mlir._views import is_view

aten = torch.ops.aten

NONE, MEAN, SUM = range(3)
CLASSES = 1  # The dimension.


class _Targets:
    """An ignored target counts as class 0 with no weight."""

    def __init__(self, call: Call) -> None:
        self.scores, given = wide(call, "self"), term(call, "target")
        has_weights = call.arguments["weight"] is not None
        if self.scores.rank < 2 or 0 in self.scores.dims or given.value.element != "i64":
            raise Unsupported("it has no batch of classes")
        if has_weights and example_of(call, "weight").dtype != example_of(call, "self").dtype:
            raise Unsupported("its weights have another type")
        self.given = given
        self.is_counted = given.apply("ne", number(call, "ignore_index"))
        self.classes = given.where(self.is_counted, 0)
        self.weights = self.is_counted.to(self.scores.value.element)
        if has_weights:
            self.weights = look_up(wide(call, "weight"), self.classes).where(self.is_counted, 0)

    def spread(self, each: Term) -> Term:
        return each.split(0, (each.dims[0], 1))

    def is_target(self, classes: Term) -> Term:
        return is_position(self.scores, CLASSES, self.spread(classes))


def _logits(scores: Node, reader: str, dim: int) -> Node | None:
    """What the scores are the log-softmax of, if nothing is written before an op reads them."""
    if scores.target is not aten._log_softmax.default or scores.args[2]:
        return None
    logits: Any
    logits, along, _ = scores.args
    later = scores.next
    while scores not in later.all_input_nodes or reader not in str(later.target):
        if not is_view(later.target):
            return None
        later = later.next
    is_only_reader = sum(reader in str(user.target) for user in scores.users) == 1
    rank = logits.meta["val"].ndim
    return logits if is_only_reader and along % rank == dim % rank else None


def _log_of_total(x: Term, dim: int) -> tuple[Term, Term]:
    """What a log-softmax takes from each logit, in its order."""
    largest = x.reduce("amax", [dim])
    return largest, (x - largest).apply("exp").reduce("sum", [dim]).apply("log")


def _picked_from_logits(targets: _Targets, logits: Term) -> Term:
    """The target's logit is found along with the largest, so no other score is computed."""
    x = logits.widened()
    largest, spread = _log_of_total(x, CLASSES)
    is_ignored = targets.is_counted.apply("logical_not")
    is_target = targets.is_target(checked(targets.given, x, CLASSES, is_ignored))
    score = x.where(is_target, 0).reduce("sum", [CLASSES]) - largest - spread
    return score.join(0, 2).to(logits.value.element).widened()


@translates("nll_loss_forward", "nll_loss2d_forward")
def _likelihood(call: Call) -> list[Value | None]:
    targets, logits = _Targets(call), _logits(call.arguments["self"], "nll_loss", CLASSES)
    every = range(targets.classes.rank)
    if logits:
        picked = _picked_from_logits(targets, Term(call.reader.body, call.reader.read(logits)))
    else:
        subscripts: list[int | Lookup] = [*every]
        subscripts.insert(CLASSES, Lookup(targets.classes, every))
        picked = gather(term(call, "self"), subscripts, len(every)).widened()
    losses = (-picked * targets.weights).where(targets.is_counted, 0)
    if call.arguments["reduction"] == NONE:
        return finish(call, losses, Term(losses.body, _zero(call)))
    total, weight = (each.reduce("sum", every, keeps=False) for each in (losses, targets.weights))
    return finish(call, total / weight if call.arguments["reduction"] == MEAN else total, weight)


def _before_widening(logits: Node, scores: Node) -> Any:
    """A table is stored whole, so it had better be the half that `x.float()` reads."""
    is_cast = logits.target is aten._to_copy.default and logits.kwargs == {"dtype": torch.float32}
    source: Any = logits.args[0] if is_cast and logits.next is scores else logits
    return source if source.meta["val"].dtype in (torch.float16, torch.bfloat16) else logits


def _has_every_row(call: Call) -> bool:
    """Whether a gather's index has its table's sizes, but for the dimension that it picks along."""
    table, index = (example_of(call, name).shape for name in ("self", "index"))
    if not table or len(table) != len(index):
        return False
    dim = call.arguments["dim"] % len(table)
    return all(at == dim or is_same_size(table[at], index[at]) for at in range(len(table)))


@translates("gather")
def _gather(call: Call) -> list[Value | None]:
    """The scores of a few tokens need none of the others' to be stored."""
    scores, dim = call.arguments["self"], call.arguments["dim"]
    is_picked = len(scores.users) == 1 and _has_every_row(call)
    logits = _logits(scores, "aten.gather", dim) if is_picked else None
    if logits is None:
        return finish(call, gather_along(call, term(call, "self")))
    x = Term(call.reader.body, call.reader.read(_before_widening(logits, scores)))
    largest, spread = _log_of_total(x.widened(), dim % x.rank)
    return finish(call, gather_along(call, x).widened() - largest - spread)


def _zero(call: Call) -> Value:
    body = call.reader.body
    return body.op("full", [body.number(0)], "f32", (), call.reader.mark(call.result[1]))


@translates("nll_loss_backward", "nll_loss2d_backward")
def _likelihood_backward(call: Call) -> list[Value | None]:
    targets, gradient = _Targets(call), wide(call, "grad_output")
    if gradient.rank != (targets.classes.rank if call.arguments["reduction"] == NONE else 0):
        raise Unsupported("its gradient has another shape")
    if call.arguments["reduction"] == MEAN:
        gradient = gradient / wide(call, "total_weight")
    each = (targets.weights * -gradient).where(targets.is_counted, 0)
    return finish(call, targets.spread(each).where(targets.is_target(targets.classes), 0))


def _difference(call: Call) -> Term:
    guess, truth = example_of(call, "self"), example_of(call, "target")
    has_one_shape = guess.ndim == truth.ndim and all(map(is_same_size, guess.shape, truth.shape))
    if guess.dtype != truth.dtype or not has_one_shape:
        raise Unsupported("its operands differ in type or shape")
    return term(call, "self") - term(call, "target")


@translates("mse_loss")
def _squared_error(call: Call) -> list[Value | None]:
    wide(call, "self")
    error, reduction = _difference(call), call.arguments["reduction"]
    squares = error * error
    if reduction != NONE:
        name = "mean" if reduction == MEAN else "sum"
        squares = squares.reduce(name, range(error.rank), keeps=False)
    return finish(call, squares)
