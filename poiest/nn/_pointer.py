"""Attention that points back at a window's own POIs, mixed with the softmax.

The mixture is the pointer sentinel of Merity et al. (2017): one softmax runs over the
check-ins so far and a sentinel, whose share goes to the softmax over all POIs. The
features are divided by constants that bring them to a size of about 1.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from poiest.nn._windows import Windows, pairwise_km

_SCALES_KM = (0.1, 3.0)
_ASSUMED_KM = 5.0  # from or to a POI without coordinates
_N_CONTEXT_FEATURES, _N_PAIR_FEATURES, _HIDDEN = 9, 13, 32


class Pointer(nn.Module):
    """The attention over the history, and the softmax's term for distance.

    A small network reads the state and its context, and gives the sentinel's logit,
    a weight for each pair feature and a slope for each scale of distance. States and
    POI vectors carry their place on the unit sphere in their last three columns.
    """

    xyz: Tensor

    def __init__(self, dim: int, poi_xyz: Tensor) -> None:
        super().__init__()
        self.register_buffer("xyz", poi_xyz, persistent=False)
        self.scale = dim**-0.5
        # The parts of an extended state: itself, sentinel, weights, slopes and place.
        self.sizes = [dim, 1, _N_PAIR_FEATURES, len(_SCALES_KM), 3]
        self.from_state = nn.Linear(dim, _HIDDEN, bias=False)
        self.from_context = nn.Linear(_N_CONTEXT_FEATURES, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, sum(self.sizes[1:-1]))
        self.query = nn.Linear(dim, dim, bias=False)
        # All check-ins start with equal shares, so training sets out from visit counts.
        for layer in (self.from_state, self.output, self.query):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def extend(self, states: Tensor, windows: Windows, last: bool) -> Tensor:
        """Append to the encoder's (B, m, d) states what `score` and `shares` need."""
        context, place = context_features(windows), windows.xyz.float()
        if last:
            context, place = windows.last(context), windows.last(place)
        hidden = self.from_state(states) * self.scale + self.from_context(context)
        return torch.cat([states, self.output(hidden.relu()), place], 2)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        """Return the softmax's (..., T, C) logits: dot products and the distance term."""
        state, _, _, slopes, place = states.split(self.sizes, -1)
        scores = state @ vectors[..., :-3].mT
        for i, distance in enumerate(_log_distances(place, vectors[..., -3:])):
            scores = scores.addcmul(slopes[..., i, None], distance)
        return scores

    def shares(
        self, states: Tensor, inputs: Tensor, windows: Windows, last: bool
    ) -> Tensor:
        """Return the (B, m, 1 + n) log shares of the sentinel and of each check-in."""
        state, sentinel, weights, _, _ = states.split(self.sizes, -1)
        logits = (weights.unsqueeze(2) @ pair_features(windows, last))[:, :, 0]
        logits = logits + self.query(state * self.scale) @ inputs[..., :-3].mT
        steps = windows.steps
        visible = windows.mask[:, None] if last else steps[:, None] >= steps
        logits = logits.masked_fill(~visible, -torch.inf)
        return torch.cat([sentinel, logits], 2).log_softmax(2)


def mix_targets(
    log_p: Tensor, shares: Tensor, windows: Windows, targets: Tensor
) -> Tensor:
    """Turn the softmax's (B, n) log-probabilities of the targets into the mixture's."""
    hits = windows.poi[:, None] == targets[:, :, None]
    pointed = shares[..., 1:].masked_fill(~hits, -torch.inf)
    return torch.cat([shares[..., :1] + log_p[..., None], pointed], 2).logsumexp(2)


def mix_all(logits: Tensor, shares: Tensor, poi: Tensor, n_pois: int) -> Tensor:
    """Return the mixture's (B, n_pois) log-probabilities, given the windows' POIs.

    A POI past the softmax's last column has only the shares of its own check-ins.
    """
    mixed = logits.log_softmax(1) + shares[:, :1]
    mixed = pad(mixed, (0, n_pois - mixed.shape[1]), value=-torch.inf)
    pointed = torch.where(_same(poi), shares[:, None, 1:], -torch.inf).logsumexp(2)
    return mixed.scatter_(1, poi, mixed.gather(1, poi).logaddexp(pointed))


def context_features(windows: Windows) -> Tensor:
    """Return (B, n, F) numbers about each position and the window up to it."""
    visits = _same(windows.poi).tril_().sum(2)  # to this POI, so far
    places, checkins = (visits == 1).cumsum(1), windows.steps + 1
    gap = windows.minute.diff(prepend=windows.minute[:, :1])
    angle = _hour_angle(windows)
    features = [
        checkins.log().expand_as(visits) / 2,
        places.log() / 2,
        (places / checkins).log(),
        visits.log() / 2,
        visits == 1,
        _log_hours(gap) / 2,
        gap < 5,
        angle.cos(),
        angle.sin(),
    ]
    return torch.stack([feature.float() for feature in features], 2)


def pair_features(windows: Windows, last: bool) -> Tensor:
    """Return (B, m, F, n) numbers about each check-in, as each position sees it."""

    def asking(values: Tensor) -> Tensor:
        return windows.last(values) if last else values

    def difference(values: Tensor) -> Tensor:
        return asking(values)[:, :, None] - values[:, None]

    same = _same(windows.poi).float()
    minute = (windows.minute - windows.minute[:, :1]).float()
    latest_visit = (same * minute[:, :, None]).cummax(1).values
    away = asking(minute)[:, :, None] - asking(latest_visit)
    here, turn = asking(same), -difference(_hour_angle(windows))
    near, far = _log_distances(asking(windows.xyz), windows.xyz)
    features = [
        difference(windows.steps.expand_as(minute)).clamp_(min=0).log1p() / 2,
        _log_hours(difference(minute)) / 4,
        asking(same.cumsum(1)).clamp_(min=1).log_() / 2,  # visits to its POI
        _log_hours(away) / 4,
        (away / -360).exp_(),
        here,  # is at the current POI
        _previous(here),  # followed a visit to the current POI
        asking(_previous(same).mT),  # is at the POI before the current one
        near / 2,
        far,
        _previous(near) / 2,  # how far from here its move began
        turn.cos(),
        turn.sin(),
    ]
    return torch.stack(features, 2)


def _same(poi: Tensor) -> Tensor:
    return poi[:, :, None] == poi[:, None]


def _previous(values: Tensor) -> Tensor:
    """Give each position on the last axis its predecessor's value, and the first 0."""
    return pad(values, (1, 0))[..., :-1]


def _hour_angle(windows: Windows) -> Tensor:
    return windows.hour % 24 * (2 * math.pi / 24)


def _log_hours(minutes: Tensor) -> Tensor:
    return (minutes / 60).clamp_(min=0).log1p_()


def _log_distances(a: Tensor, b: Tensor) -> list[Tensor]:
    """Return log(1 + km / scale) for each scale, from (..., m, 3) to (..., n, 3)."""
    km = pairwise_km(*(normalize(x.detach().double(), dim=-1) for x in (a, b)))
    km = km.nan_to_num_(_ASSUMED_KM)
    return [(km / scale).log1p_() for scale in _SCALES_KM]
