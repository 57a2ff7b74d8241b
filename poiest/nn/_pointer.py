"""Attention that points back at a window's own POIs, mixed with the softmax.

The mixture is the pointer sentinel of Merity et al. (2017): one softmax runs over the
check-ins so far and a sentinel, whose share goes to the softmax over all POIs. The
features are divided by constants that bring them to a size of about 1.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from poiest.nn._module import Dropout, NextVisitTime, Pointing, Windows, pairwise_km

N_FACTS = 4  # a POI's vector ends in log(visitors) / 2 and its unit vector

_SCALES_KM = (0.1, 3.0)
_ASSUMED_KM = 5.0  # from or to a POI without coordinates
_N_CONTEXT_FEATURES, _N_PAIR_FEATURES, _HIDDEN = 12, 16, 32
_N_TIME_FEATURES, _N_TIMED_PAIR_FEATURES = 13, 12
_DAY = 24 * 60  # minutes
# Without these, the encoder's states learn the training set's first visits by heart.
_DAMPING, _DROPOUT = 0.3, 0.5


class Pointer(nn.Module):
    """The attention over the history, and the terms that it adds to the softmax.

    A small network reads the state and its context. It gives the sentinel's logit, a
    weight for each pair feature, and the softmax's terms for distance, for popularity
    and for a POI that the window has. Told the time, a second one corrects all of those
    and weighs further pair features. Training tells it at half of the positions.
    """

    facts: Tensor

    def __init__(self, dim: int, facts: Tensor, timed: bool) -> None:
        super().__init__()
        self.register_buffer("facts", facts, persistent=False)
        self.scale, self.dropout, self.timed = dim**-0.5, Dropout(_DROPOUT), timed
        # An extended state: itself, popularity, revisit, sentinel, weights, slopes,
        # the weights of the timed pair features, and place.
        terms = [1, 1, 1, _N_PAIR_FEATURES, len(_SCALES_KM)]
        self.sizes = [dim, *terms, _N_TIMED_PAIR_FEATURES, 3]
        self.from_state = nn.Linear(dim, _HIDDEN, bias=False)
        self.from_context = nn.Linear(_N_CONTEXT_FEATURES, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, sum(terms))
        self.query = nn.Linear(dim, dim, bias=False)
        silent = [self.from_state, self.output, self.query]
        if timed:
            self.from_time = nn.Linear(_HIDDEN + _N_TIME_FEATURES, 2 * _HIDDEN)
            self.timed_output = nn.Linear(2 * _HIDDEN, sum(self.sizes[1:-1]))
            self.time_vector = nn.Linear(_N_TIME_FEATURES, dim, bias=False)
            silent += [self.timed_output, self.time_vector]
        # Training sets out from counting: all check-ins have equal shares, and the
        # softmax goes by the number of visitors, with little left for revisits.
        for parameter in nn.ModuleList(silent).parameters():
            nn.init.zeros_(parameter)
        self.output.bias.data[:2] = torch.tensor([2.0, -2.0])

    def extend(
        self, states: Tensor, inputs: Tensor, windows: Windows, last: bool
    ) -> Tensor:
        """Append to the encoder's (B, m, d) states what `score` and `point` need."""
        context = context_features(windows, inputs[..., -N_FACTS].detach())
        states, place = self.dropout(states), windows.xyz.float()
        if last:
            context, place = windows.last(context), windows.last(place)
        hidden = self.from_state(states) * self.scale + self.from_context(context)
        terms = pad(self.output(hidden.relu()), (0, _N_TIMED_PAIR_FEATURES))
        if self.timed and (asked := windows.asked) is not None:
            told, when = asked.gap.isfinite()[..., None], time_features(asked)
            if self.training:
                told &= torch.rand_like(asked.gap)[..., None] < 0.5
            hidden = self.from_time(torch.cat([hidden, when], 2))
            terms = terms + self.timed_output(hidden.relu()) * told
            states = states + self.time_vector(when) * told
        return torch.cat([states * _DAMPING, terms, place], 2)

    def score(self, states: Tensor, vectors: Tensor) -> Tensor:
        """Return the softmax's (..., T, C) logits, before the term for revisits."""
        state, popularity, *_, slopes, _, place = states.split(self.sizes, -1)
        scores = torch.cat([state, popularity], -1) @ vectors[..., :-3].mT
        if vectors[..., -1].isnan().all():  # unplaced POIs are all equally far
            vectors = vectors[..., :1, :]
        for i, distance in enumerate(_log_distances(place, vectors)):
            scores = scores.addcmul(slopes[..., i, None], distance)
        return scores

    def point(
        self, states: Tensor, inputs: Tensor, windows: Windows, last: bool
    ) -> Pointing:
        """Share out each position's probability among the sentinel and its past."""
        state, _, revisit, sentinel, weights, _, timed, _ = states.split(self.sizes, -1)
        features = pair_features(windows, inputs[..., -N_FACTS].detach(), last)
        weights = weights if windows.asked is None else torch.cat([weights, timed], 2)
        logits = (weights.unsqueeze(2) @ features)[:, :, 0]
        logits = logits + self.query(state * self.scale) @ inputs[..., :-N_FACTS].mT
        steps = windows.steps
        visible = windows.mask[:, None] if last else steps[:, None] >= steps
        logits = logits.masked_fill(~visible, -torch.inf)
        return Pointing(torch.cat([sentinel, logits], 2).log_softmax(2), revisit)


def with_revisits(logits: Tensor, column: Tensor, revisit: Tensor) -> Tensor:
    """Add (T, 1) ``revisit`` to (T, C) logits once in each (T, n) column below C."""
    visited = logits.new_zeros(len(logits), logits.shape[1] + 1).scatter_(1, column, 1)
    return logits.addcmul(visited[:, :-1], revisit)


def mix_targets(
    log_p: Tensor, pointing: Pointing | None, windows: Windows, targets: Tensor
) -> Tensor:
    """Turn the softmax's (B, n) log-probabilities of the targets into the mixture's."""
    if pointing is None:
        return log_p
    sentinel, shares = pointing.shares[..., :1], pointing.shares[..., 1:]
    pointed = shares.masked_fill(windows.poi[:, None] != targets[..., None], -torch.inf)
    return torch.cat([sentinel + log_p[..., None], pointed], 2).logsumexp(2)


class Mixture:
    """The next POI's probabilities after (B, n) windows; `count` all logits, then `mix`."""

    def __init__(self, pointing: Pointing, poi: Tensor) -> None:
        self.poi, self.revisit = poi, pointing.revisit[:, 0]
        self.sentinel, self.shares = pointing.shares[:, 0, :1], pointing.shares[..., 1:]
        self.log_total = torch.full_like(self.sentinel, -torch.inf)

    @property
    def shift(self) -> Tensor:
        """(B, 1) what turns the logit of a POI outside the window into its score."""
        return self.sentinel - self.log_total

    def count(self, logits: Tensor, poi: np.ndarray) -> None:
        """Add the (B, C) logits of POIs with ascending codes to the softmax's sum."""
        codes = torch.from_numpy(poi).to(logits.device)
        column = torch.searchsorted(codes[:-1], self.poi)
        column = column.where(codes[column] == self.poi, len(codes))
        logits = with_revisits(logits, column, self.revisit)
        self.log_total = self.log_total.logaddexp(logits.logsumexp(1, keepdim=True))

    def mix(self, logits: Tensor, poi: Tensor) -> Tensor:
        """Turn the logits of (B, C) POIs into their log-probabilities."""
        same = poi[:, :, None] == self.poi[:, None]
        pointed = torch.where(same, self.shares, -torch.inf).logsumexp(2)
        return (logits + same.any(2) * self.revisit + self.shift).logaddexp(pointed)


def context_features(windows: Windows, popularity: Tensor) -> Tensor:
    """Return (B, n, F) numbers about each position and the window up to it."""
    visits = _same(windows.poi).tril_().sum(2)  # to this POI, so far
    places, checkins = (visits == 1).cumsum(1), windows.steps + 1
    gap, angle = _gaps(windows), _hour_angle(windows)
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
        _log_hours(gap.cumsum(1)) / 4,
        popularity,
        popularity.cumsum(1) / checkins,
    ]
    return torch.stack([feature.float() for feature in features], 2)


def time_features(asked: NextVisitTime) -> Tensor:
    """Return (B, m, F) numbers about the time asked."""
    gap, minute = asked.gap.nan_to_num(), asked.clock % _DAY
    angle = minute * (2 * math.pi / _DAY)
    features = [
        _log_hours(gap) / 2,
        *((gap / -minutes).exp() for minutes in (1, 10, 60, 360)),
        gap <= minute,  # is on the same day
        *(wave(n * angle) for n in (1, 2) for wave in (torch.cos, torch.sin)),
        *(_weekday(asked.clock) == day for day in (4, 5, 6)),  # Friday to Sunday
    ]
    return torch.stack([feature.float() for feature in features], 2)


def pair_features(windows: Windows, popularity: Tensor, last: bool) -> Tensor:
    """Return (B, m, F, n) numbers about each check-in, as each position sees it.

    With a time asked there are more, which compare the check-in with that time.
    """

    def asking(values: Tensor) -> Tensor:
        return windows.last(values) if last else values

    def difference(values: Tensor) -> Tensor:
        return asking(values)[:, :, None] - values[:, None]

    same = _same(windows.poi).float()
    minute = (windows.minute - windows.minute[:, :1]).float()
    latest_visit = (same * minute[:, :, None]).cummax(1).values
    away = asking(minute)[:, :, None] - asking(latest_visit)
    here, turn = asking(same), -difference(_hour_angle(windows))
    since, gaps = difference(minute), _gaps(windows)[:, None]
    near, far = _log_distances(asking(windows.xyz), windows.xyz)
    features = [
        difference(windows.steps.expand_as(minute)).clamp_(min=0).log1p() / 2,
        _log_hours(since) / 4,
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
        _log_hours(gaps) / 4,
        (windows.steps == 0).float(),
        popularity[:, None],
    ]
    if (asked := windows.asked) is not None:
        gap, clock = asked.gap.nan_to_num()[..., None], asked.clock[..., None]
        earlier, away = asked.earlier_clock[:, None], away + gap
        off = ((clock % _DAY).float() - (earlier % _DAY).float()).abs_()
        off = off.minimum(_DAY - off)  # minutes between the two times of day
        like_gap = (gap.log1p() - gaps.log1p()).square_().neg_().exp_()
        # How long it had been since the visit before, if the window has one.
        interval = minute - pad(latest_visit.diagonal(1, 1, 2), (1, 0))
        interval = interval.where(same.tril(-1).any(2), torch.inf)[:, None]
        features += [
            _log_hours(since + gap) / 4,  # STUIC-SAN's interval to the target, eq. 19
            _log_hours(away) / 4,
            (away / -360).exp_(),
            (away <= clock % _DAY).float(),  # its POI has had a visit that day
            (_log_hours(away) - _log_hours(interval)).square_().mul_(-2).exp_(),
            off / 360,
            (off / -90).exp_(),
            (off / -15).exp_(),
            (_weekday(clock) == _weekday(earlier)).float(),
            (_weekday(clock) // 5 == _weekday(earlier) // 5).float(),
            like_gap,
            like_gap * _previous(here),
        ]
    return torch.stack(torch.broadcast_tensors(*features), 2)


def _same(poi: Tensor) -> Tensor:
    return poi[:, :, None] == poi[:, None]


def _previous(values: Tensor) -> Tensor:
    """Give each position on the last axis its predecessor's value, and the first 0."""
    return pad(values, (1, 0))[..., :-1]


def _gaps(windows: Windows) -> Tensor:
    return windows.minute.diff(prepend=windows.minute[:, :1])


def _hour_angle(windows: Windows) -> Tensor:
    return windows.hour % 24 * (2 * math.pi / 24)


def _weekday(clock: Tensor) -> Tensor:
    return (clock // _DAY + 3) % 7  # 1 January 1970 was a Thursday


def _log_hours(minutes: Tensor) -> Tensor:
    return (minutes / 60).clamp_(min=0).log1p_()


def _log_distances(a: Tensor, b: Tensor) -> list[Tensor]:
    """Return log(1 + km / scale) for each scale, from m places to n."""
    km = pairwise_km(a, b).nan_to_num_(_ASSUMED_KM)
    return [(km / scale).log1p_() for scale in _SCALES_KM]
