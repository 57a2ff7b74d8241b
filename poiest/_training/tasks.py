"""Training and running the small networks that read features.

A `Task` says what such a network learns. Its examples are lists of candidates, each with
a prior that the network corrects, and `train` and `score` serve every task.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from poiest._engine.features import Features
from poiest._primitives.arrays import expand_ranges, offsets_of
from poiest._training.net import Net, with_early_stopping
from poiest._training.randomness import seeded_torch
from poiest.nn import RankerModule

# The arrays of some `Examples` by name, and ``query``: the list of each candidate.
Batch = dict[str, Tensor]

_FEWEST_GROUPS = 50
_SAMPLED_CANDIDATES = 200_000  # from which the inputs' means and ranges are learned
_LISTS_VALIDATED_AT_ONCE = 512
_CANDIDATES_SCORED_AT_ONCE = 2_048


@dataclass(frozen=True)
class Examples:
    """Lists of candidates, end to end, and what came of them."""

    sizes: np.ndarray  # (n_lists,)
    group: np.ndarray  # (n_lists,) a group's lists are all trained on or all held out
    features: np.ndarray  # (n_candidates, F), in half precision once joined
    of_candidates: dict[str, np.ndarray]
    of_lists: dict[str, np.ndarray]  # with the (n_lists, G) ``context``

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self | None:
        """Put examples one after another, without holding their features twice."""
        features, others = np.empty((0, 0), dtype=np.float16), []
        for part in parts:
            n, (more, width) = len(features), part.features.shape
            features.resize((n + more, width), refcheck=False)
            torch.from_numpy(features[n:]).copy_(torch.from_numpy(part.features))
            others.append(replace(part, features=np.empty(0)))
        if not others:
            return None
        return cls(
            np.concatenate([part.sizes for part in others]),
            np.concatenate([part.group for part in others]),
            features,
            _joined([part.of_candidates for part in others]),
            _joined([part.of_lists for part in others]),
        )


def _joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate arrays by name, in row order, or every batch would copy them whole."""
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: np.ascontiguousarray(a, np.float32) for name, a in joined.items()}


class Task:
    """What a network learns from its examples."""

    module: ClassVar[type] = RankerModule
    validates: ClassVar[bool] = True  # whether a tenth of the examples end training
    averaging: ClassVar[float] = 2.0  # the epochs over which the weights are averaged

    def batch_size(self, examples: Examples) -> int:
        """Return the number of lists in one step."""
        raise NotImplementedError

    def assumed_weights(self) -> list[float] | None:
        """Return a ranker's fixed weight for each feature, if it has any."""
        return None

    def augmented(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Return a training batch with random changes, such as hidden features."""
        return batch

    def losses(self, module: Any, batch: Batch) -> Tensor:
        """Return the loss of each list."""
        raise NotImplementedError

    def validation_scores(self, module: Any, batch: Batch) -> dict[str, Tensor]:
        """Return values of each held-out list, whose means callbacks can monitor."""
        return {"valid_loss": self.losses(module, batch)}


class Choice(Task):
    """A softmax over each list's candidates and its rest, which means none of them.

    Candidates have a log ``prior`` and a mark ``chosen``, and lists the log prior ``rest``.
    """

    def losses(self, module: Any, batch: Batch) -> Tensor:
        """Return the cross-entropy of each choice."""
        logits, rest, chosen = self.logits(module, batch)
        return torch.logaddexp(list_logsumexp(logits, batch), rest) - chosen

    def logits(self, module: Any, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits of the candidates, of each list's rest, and of what was chosen."""
        logits, rest = module(batch["features"], batch["context"], batch["query"])
        logits, rest = logits + batch["prior"], rest + batch["rest"]
        chosen = batch["chosen"].nonzero()[:, 0]
        return logits, rest, rest.index_copy(0, batch["query"][chosen], logits[chosen])


def list_sums(values: Tensor, batch: Batch) -> Tensor:
    """Sum a value of each candidate over each list."""
    return values.new_zeros(len(batch["context"])).index_add(0, batch["query"], values)


def list_logsumexp(logits: Tensor, batch: Batch) -> Tensor:
    """Return the log of each list's summed exponentials; an empty list's is very low."""
    lowest = logits.new_full((len(batch["context"]),), -1e4)
    peak = lowest.scatter_reduce(0, batch["query"], logits.detach(), "amax")
    total = list_sums((logits - peak[batch["query"]]).exp(), batch)
    return peak + total.clamp(min=1e-9).log()


class _TaskData:
    """A task's examples as a `TrainingSet`."""

    def __init__(
        self, task: Task, examples: Examples, rng: np.random.Generator
    ) -> None:
        self.task, self.examples, self.rng = task, examples, rng
        self.offsets = offsets_of(examples.sizes)
        groups, group = np.unique(examples.group, return_inverse=True)
        if len(groups) < _FEWEST_GROUPS:
            groups = group = np.arange(len(examples))
        held_out = (rng.permutation(len(groups))[group] % 10 == 9) & task.validates
        self.training, self.validation = map(np.flatnonzero, (~held_out, held_out))
        self.n_validation = len(self.validation)

    def __len__(self) -> int:
        return len(self.training)

    def _batch(self, rows: np.ndarray) -> Batch:
        examples = self.examples
        query, index = expand_ranges(self.offsets[rows], self.offsets[rows + 1])
        arrays = {name: a.take(rows, axis=0) for name, a in examples.of_lists.items()}
        arrays |= {name: a[index] for name, a in examples.of_candidates.items()}
        arrays |= {"query": query, "features": examples.features.take(index, axis=0)}
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return batch | {"features": batch["features"].float()}

    def sample(self) -> Batch:
        """Return an evenly spaced sample of the training lists, augmented."""
        step = len(self.examples.features) // _SAMPLED_CANDIDATES + 1
        return self.task.augmented(self._batch(self.training[::step]), self.rng)

    def batches(self, device: Any) -> Iterator[tuple[float, Batch]]:
        """Yield one epoch, in random order."""
        order = self.rng.permutation(self.training)
        size = self.task.batch_size(self.examples)
        parts = np.array_split(order, -(-len(order) // size))
        for done, rows in enumerate(parts, start=1):
            yield done / len(parts), self.task.augmented(self._batch(rows), self.rng)

    def loss(self, net: Net, batch: Batch) -> Tensor:
        """Return a batch's mean loss."""
        return self.task.losses(net.module_, batch).mean()

    @torch.no_grad()
    def validate(self, net: Net) -> dict[str, float]:
        """Return the means of the task's scores over the held-out lists."""
        n_parts = -(-self.n_validation // _LISTS_VALIDATED_AT_ONCE)
        parts = [
            self.task.validation_scores(net.module_, self._batch(rows))
            for rows in np.array_split(self.validation, n_parts)
        ]
        return {n: torch.cat([p[n] for p in parts]).mean().item() for n in parts[0]}


def train(
    task: Task,
    arguments: Mapping[str, Any],
    examples: Examples | None,
    rng: np.random.Generator,
    *,
    callbacks: list[Any] | None = None,
    **options: Any,
) -> Net:
    """Return a net around ``task.module(**arguments)``, trained if there are examples.

    ``options`` are those of `Net`, such as ``lr`` and ``max_epochs``.
    """
    if task.validates:
        callbacks = with_early_stopping(callbacks, "valid_loss", patience=2)
    options |= {"averaging": task.averaging, "callbacks": callbacks}
    with seeded_torch(int(rng.integers(2**32)), "cpu"):
        net = Net.build(task.module, arguments, torch.nn.Identity, **options)
        data = _TaskData(task, examples, rng) if examples else None
        if data is not None and task.validates and not data.n_validation:
            data = None
        if data is not None:
            sample = data.sample()
            net.module_.standardize(sample["features"], sample["context"])
        if weights := task.assumed_weights():
            net.module_.assume(weights)
        if data is not None:
            net.partial_fit(data)
    return net


def score(net: Net, *inputs: np.ndarray) -> list[np.ndarray]:
    """Run a net's module on arrays, and return its outputs as arrays."""
    with torch.inference_mode():
        outputs = net.module_.forward(*map(torch.from_numpy, inputs))
    return [output.numpy().astype(float) for output in outputs]


def score_lists(net: Net, lists: Features) -> list[np.ndarray]:
    """Return `score` of a ranker, taking as many lists at once as stay in the cache."""
    matrix, context, query = lists
    if len(query) <= _CANDIDATES_SCORED_AT_ONCE:
        return [out.astype(float) for out in net.module_.forward_in_numpy(*lists)]
    first = np.unique([0, *query[::_CANDIDATES_SCORED_AT_ONCE], len(context)])
    parts = [
        score(net, matrix[start:stop], context[low:high], query[start:stop] - low)
        for (low, high), (start, stop) in zip(
            pairwise(first), pairwise(query.searchsorted(first)), strict=True
        )
    ]
    return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]
