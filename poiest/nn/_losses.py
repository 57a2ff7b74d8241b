"""Training objectives. Each returns the sum over the targets a module learns from."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, softplus
from torch.utils.checkpoint import checkpoint

from poiest.nn._module import NextPOIModule, Windows
from poiest.nn._pointer import mix_targets, with_revisits


def _embed_once(module: NextPOIModule, *codes: Tensor) -> list[Tensor]:
    """Embed several tensors of POI codes, computing each distinct POI once."""
    distinct, inverse = torch.cat([c.flatten() for c in codes]).unique(
        return_inverse=True
    )
    vectors = embedding(inverse, module.embed(distinct))
    parts = vectors.split([c.numel() for c in codes])
    return [part.view(*c.shape, -1) for part, c in zip(parts, codes, strict=True)]


class Loss(nn.Module):
    """The base of the losses: ``counts`` holds each POI's training check-ins."""

    def __init__(self, counts: Tensor, n_negatives: int) -> None:
        super().__init__()
        self.n_pois, self.n_negatives = len(counts), n_negatives


class BinaryCrossEntropy(Loss):
    """The papers' loss (STUIC-SAN eq. 20, SANST eq. 4).

    Negatives are uniform over the POIs outside the window and its targets.
    """

    def forward(
        self, module: NextPOIModule, windows: Windows, targets: Tensor
    ) -> Tensor:
        negatives, exist = self.draw(torch.cat([windows.poi[:, :1], targets], 1))
        options = torch.cat([targets[..., None], negatives], 2)  # (B, n, 1 + C)
        inputs, vectors = _embed_once(module, windows.poi, options)
        scores = module.score(module(inputs, windows).unsqueeze(2), vectors)[:, :, 0]
        wrong = softplus(scores[..., 1:]).sum(2) * exist[:, None]
        counted = module.learns_from(windows, targets)
        return ((softplus(-scores[..., 0]) + wrong) * counted).sum()

    def draw(self, visited: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, n, C) POIs outside (B, n + 1) ``visited``, and (B,) if any exist."""
        size, width = visited.shape
        ordered = visited.sort(1).values
        new = ordered.diff(prepend=ordered[:, :1] - 1) > 0
        free = self.n_pois - new.sum(1, keepdim=True)
        # The r-th free POI is r plus the visited POIs with at most r free ones below.
        free_below = torch.where(new, ordered - new.cumsum(1) + 1, self.n_pois)
        shape = (size, (width - 1) * self.n_negatives)
        uniform = torch.rand(shape, device=visited.device, dtype=torch.float64)
        r = (uniform * free).long()
        drawn = r + torch.searchsorted(free_below.sort(1).values, r, right=True)
        drawn = drawn.clamp_(max=self.n_pois - 1).view(size, width - 1, -1)
        return drawn, free[:, 0] > 0


class SampledSoftmax(Loss):
    """Cross-entropy with an unbiased estimate of the softmax's denominator.

    A window's own targets, the hardest rivals of each other, enter it exactly. All
    other POIs are estimated from one sample that the batch shares, drawn by the
    square root of popularity and weighted by the inverse of that probability.
    """

    probability: Tensor
    cumulative: Tensor

    def __init__(self, counts: Tensor, n_negatives: int) -> None:
        super().__init__(counts, n_negatives)
        weights = counts.double().clamp(min=1).sqrt()
        self.register_buffer("probability", weights / weights.sum(), persistent=False)
        self.register_buffer("cumulative", self.probability.cumsum(0), persistent=False)

    def forward(
        self, module: NextPOIModule, windows: Windows, targets: Tensor
    ) -> Tensor:
        size, n = targets.shape
        sample, rivals, log_weight = self.draw(targets)
        inputs, own, shared = _embed_once(module, windows.poi, targets, sample)
        vectors = torch.cat([own, shared.expand(size, -1, -1)], 1)
        states = module(inputs, windows)
        logits = module.score(states, vectors) + log_weight[:, None]
        counted = module.learns_from(windows, targets)
        if pointing := module.point(states, inputs, windows):
            visited = (windows.poi[:, :, None] == rivals[:, None]).cummax(1).values
            logits = logits + visited * pointing.revisit
        labels = windows.steps.repeat(size)
        losses = cross_entropy(logits.flatten(0, 1), labels, reduction="none")
        # A target's weight belongs in the denominator alone.
        log_p = -losses.view_as(targets) - log_weight[:, :n]
        return -mix_targets(log_p, pointing, windows, targets)[counted].sum()

    def draw(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (C,) sample, and each window's (B, n + C) rivals and log weights."""
        size, n = targets.shape
        # One draw from each of C equal slices of the distribution lowers the variance.
        slices = torch.arange(self.n_negatives, device=targets.device)
        uniform = (slices + torch.rand_like(slices, dtype=torch.float64)) / len(slices)
        sample = torch.searchsorted(self.cumulative[:-1], uniform)
        rivals = torch.cat([targets, sample.expand(size, -1)], 1)  # (B, n + C)
        ordered = targets.sort(1).values
        copies = torch.searchsorted(ordered, rivals, right=True)
        copies -= torch.searchsorted(ordered, rivals)
        expected = (self.probability[sample] * len(sample)).float()
        others = torch.where(copies[:, n:] > 0, torch.inf, expected)
        log_weight = -torch.cat([copies[:, :n], others], 1).log()
        return sample, rivals, log_weight


class FullSoftmax(Loss):
    """Cross-entropy over every POI."""

    def forward(
        self, module: NextPOIModule, windows: Windows, targets: Tensor
    ) -> Tensor:
        vectors = module.embed(torch.arange(self.n_pois, device=targets.device))
        counted = module.learns_from(windows, targets)
        inputs = embedding(windows.poi, vectors)
        states = module(inputs, windows)

        def part(states: Tensor, targets: Tensor, *revisits: Tensor) -> Tensor:
            logits = module.score(states, vectors)
            logits = with_revisits(logits, *revisits) if revisits else logits
            return cross_entropy(logits, targets, reduction="none")

        columns = [states, targets]
        if pointing := module.point(states, inputs, windows):
            so_far = windows.poi[:, windows.steps.minimum(windows.steps[:, None])]
            columns += [so_far, pointing.revisit]
        columns = [column[counted] for column in columns]
        rows = max(1, 2**24 // self.n_pois)
        # Recomputing each chunk's logits in the backward pass bounds the memory.
        if len(columns[0]) > rows:
            part = partial(checkpoint, part, use_reentrant=False)
        chunks = zip(*(column.split(rows) for column in columns), strict=True)
        losses = torch.cat([part(*chunk) for chunk in chunks])
        log_p = losses.new_zeros(targets.shape).masked_scatter(counted, -losses)
        return -mix_targets(log_p, pointing, windows, targets)[counted].sum()


LOSSES: dict[str, type[Loss]] = {
    "bce": BinaryCrossEntropy,
    "sampled_softmax": SampledSoftmax,
    "softmax": FullSoftmax,
}
