"""The mechanism that defines each baseline, against its formula written plainly."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity, haversine_distances
from torch.testing import assert_close

from poiest import CheckinSequencer, make_baseline
from poiest._data.sequences import Queries
from poiest._training.windows import to_windows
from poiest.nn import LOSSES
from poiest.nn.baselines import (
    InterpolatedMatrix,
    assign_leaves,
    nearest_earlier,
    run_along,
    time_slot,
)
from poiest.recommenders._baselines import meta_path_neighbours
from tests.models import small, table


class Case:
    """A fitted baseline, and one history of user 3."""

    def __init__(self, name, train, **params):
        self.pipe = small(name, **params).fit(train)
        self.history = train[train["user"] == 3].tail(10)
        self.X = X = self.pipe[0].transform_history(self.history)
        self.scores = self.pipe[-1].score_pois(X, X.queries)[0]
        places = np.radians(np.column_stack([X.pois.lat, X.pois.lon]))
        self.km = 6371.0088 * haversine_distances(places)
        self.last = X.poi[-1]
        if hasattr(self.pipe[-1], "net_"):
            self.module = self.pipe[-1].net_.module_.requires_grad_(False)
            self.table = self.module.poi_table.numpy()
            self.windows = to_windows(X, X.queries)

    @property
    def user(self):
        return self.module.user_table[self.X.user_codes[0]].numpy()


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-3)


def test_the_sasrec_family_are_configurations_of_the_encoder(train):
    for name, tables in [("sasrec", []), ("tisasrec", [4097])]:
        encoder = small(name).fit(train)[-1].net_.module_.encoder
        assert [len(relation.key_table) for relation in encoder.relations] == tables


def test_distance_and_density_weights(train):
    plain = Case("sasrec", train)
    weighted = Case("sasrec_wf", train, strength=0.25)
    close(np.exp(weighted.scores - plain.scores), (1 + plain.km[plain.last]) ** -0.25)
    poi = plain.X.poi
    bandwidth = max(
        np.sqrt(np.mean(plain.km[np.ix_(poi, poi)] ** 2) / 4) * 10 ** (-1 / 6), 0.1
    )
    density = np.exp(-0.5 * (plain.km[poi] / bandwidth) ** 2).mean(axis=0)
    close(np.exp(Case("sasrec_kde", train, strength=1).scores - plain.scores), density)


def test_ucf(train):
    case = Case("ucf", train, n_neighbours=3)
    fitted = case.pipe[0].sequences_
    visits = np.zeros((len(fitted.users), fitted.n_known))
    np.add.at(visits, (fitted.owner, fitted.poi), 1)
    profiles = np.log1p(visits)
    alike = cosine_similarity(
        [np.log1p(np.bincount(case.X.poi, minlength=fitted.n_known))], profiles
    )[0]
    nearest = np.argsort(-alike)[:3]
    close(
        case.scores,
        alike[nearest] / np.linalg.norm(profiles[nearest], axis=1) @ profiles[nearest],
    )


def test_fpmc_and_its_region(train):
    case = Case("fpmc", train)
    to_user, to_last, as_last = np.split(case.table, 3, axis=1)
    close(case.scores, to_user @ case.user + to_last @ as_last[case.last])
    local = Case("fpmc_lr", train, region_km=0.7)
    inside = local.km[local.last] <= 0.7
    assert local.scores[inside].min() > local.scores[~inside].max()


@pytest.mark.parametrize("loss", LOSSES)
def test_fpmc_lr_learns_nothing_from_a_move_out_of_its_region(loss):
    # Neighbouring letters lie 1.1 km apart.
    pipe = small("fpmc_lr", region_km=2, dropout=0.0).fit(table("abcxyzab"))
    X, module = pipe[0].sequences_, pipe[-1].net_.module_
    criterion = LOSSES[loss](torch.tensor(X.pois.count), 8)

    def loss_of(first, last):
        windows = to_windows(X, Queries(*np.array([[0], [first], [last]])))
        torch.manual_seed(0)
        return criterion(
            module, windows, torch.tensor(X.poi[None, first + 1 : last + 1])
        )

    assert loss_of(2, 3) == 0  # c to x
    assert 0 < loss_of(1, 3) < 5  # b to c as well


def test_a_new_user_is_the_average_user(train):
    last = train[train["user"] == 3].tail(1)
    public = train[train["poi"] == train["poi"].mode()[0]].head(
        1
    )  # known to a newcomer too
    later = public.assign(user=3, time=last["time"].iloc[0] + pd.Timedelta("1h"))
    case = Case("fpmc", pd.concat([train, later]).assign(category="Shop"))
    to_user = case.table[:, :8]
    X = case.pipe[0].transform_history(case.history.assign(user=999))
    change = to_user @ (case.module.user_table.mean(0).numpy() - case.user)
    close(case.pipe[-1].score_pois(X, X.queries)[0], case.scores + change)


def test_prme_g(train):
    case = Case("prme_g", train, alpha=0.2)
    preference, sequence = np.split(case.table, 2, axis=1)
    distance = 0.2 * ((preference - case.user) ** 2).sum(1) + 0.8 * (
        (sequence - sequence[case.last]) ** 2
    ).sum(1)
    close(case.scores, -distance * (1 + case.km[case.last]) ** 0.25)


def test_poi2vec_shares_a_poi_among_the_regions_it_touches():
    leaves, shares = assign_leaves(
        torch.tensor([[0.0, 0], [1, 1], [0.5, 0.5], [0.25, 0.625]]), 1
    )
    by_leaf = torch.zeros(4, 4).scatter_add(1, leaves, shares)
    assert by_leaf.tolist() == [
        [1, 0, 0, 0],
        [0, 0, 0, 1],
        [0.25] * 4,
        [0.25, 0.75, 0, 0],
    ]


def test_poi2vec_multiplies_choices_down_the_tree(train):
    case = Case("poi2vec", train, levels=1)
    recent = case.X.poi[case.X.time // 60e6 >= case.X.time[-1] // 60e6 - 360]
    context = case.table[recent, :8].mean(axis=0)
    root, left, right = case.module.nodes(torch.tensor(context)).sigmoid().tolist()
    leaf = np.array(
        [(1 - root) * (1 - left), (1 - root) * left, root * (1 - right), root * right]
    )
    leaves, shares = np.split(case.module.given.numpy(), 2, axis=1)
    path = np.log((leaf[leaves.astype(int)] * shares).sum(axis=1))
    close(case.scores, path + case.table @ np.concatenate([case.user, context]))


def test_strnn_interpolates_its_matrices(train):
    layer = InterpolatedMatrix((0.0, 10.0, 30.0), 1)
    layer.matrices.data = torch.tensor([[1.0], [3.0], [7.0]])
    values = torch.tensor([0.0, 5, 10, 25, 99])
    assert_close(layer(torch.ones(5, 1), values)[:, 0], torch.tensor([1.0, 2, 3, 6, 7]))

    case = Case("strnn", train)
    module, poi, minute = case.module, case.X.poi, case.windows.minute[0].float()
    inputs = torch.zeros(10, 8)
    for t in range(10):
        for i in range(max(t - 2, 0), t + 1):
            if minute[t] - minute[i] <= 1440:
                x = module.time(
                    module.poi_table[poi[i]],
                    (case.windows.minute[0, t] - case.windows.minute[0, i]).float(),
                )
                inputs[t] += module.distance(
                    x, torch.tensor(case.km[poi[t], poi[i]]).float()
                )
    close(case.scores, case.table @ (module.rnn(inputs)[0][-1].numpy() + case.user))


def test_lstpm_links_a_check_in_to_the_nearest_earlier_one_of_its_day(train):
    X = CheckinSequencer().fit_transform(
        table("azbyc" + "ad", [0, 1, 2, 3, 4, 2000, 2001])
    )
    windows, session = (
        to_windows(X, X.queries_after()),
        torch.tensor([[0] * 5 + [1] * 2]),
    )
    parent = nearest_earlier(windows, session)
    assert parent.tolist() == [[0, 0, 0, 1, 2, 5, 5]]
    cell, x = (
        Case("lstpm", train).module.dilated,
        torch.linspace(-1, 1, 56).view(1, 7, 8),
    )
    states = []
    for i, p in enumerate(parent[0]):
        states.append(cell(x[:, i], states[p] if p < i else None))
    assert_close(run_along(cell, x, parent)[0], torch.cat([h for h, _ in states]))


def test_lstpm_short_term_preference_is_of_the_last_day_alone(train):
    case = Case("lstpm", train)
    module, windows = case.module, case.windows
    module.out.weight[:, :8] = 0  # shut off the long-term preference
    today = (windows.day[0] == windows.day[0, -1]).numpy()
    assert 1 < today.sum() < 10
    x = module.poi_table[case.X.poi[today]] * 8**0.5
    state = None
    for step in x:
        state = module.current(step, state)
    alone = to_windows(case.X, case.X.queries.latest(today.sum()))
    dilated = run_along(module.dilated, x[None], nearest_earlier(alone, 0 * alone.poi))
    short = (state[0] + dilated[0, -1]) / 2
    expected = module.out(torch.cat([torch.zeros(8), short]))
    scores = case.pipe[-1].score_pois(case.X, case.X.queries)[0]
    close(scores, module.poi_table @ expected + module.poi_bias[:, 0])


def test_lstpm_long_term_preference(train):
    case = Case("lstpm", train)
    module, windows = case.module, case.windows
    session = windows.day[0].unique(return_inverse=True)[1]
    hidden, slot = (
        torch.linspace(-9, 9, 80).sin().view(10, 8),
        time_slot(windows.hour[0]),
    )
    current = hidden.flip(1)
    days = [session == s for s in range(session[-1])]
    past = torch.stack(
        [
            module.slot_similarity[slot[-1], slot[day]].softmax(0) @ hidden[day]
            for day in days
        ]
    )
    summary = module.plain_projection(
        (past @ current[session == session[-1]].mean(0)).softmax(0) @ past
    )
    centres = torch.stack([windows.xyz[0, day].mean(0) for day in days])
    km = 6371.0088 * (centres - windows.xyz[0, -1]).norm(dim=1).float()
    expected = module.geo_projection(
        (past @ (summary + current[-1]) / (1 + km)).softmax(0) @ past
    )
    close(
        module.long_term(hidden[None], current[None], windows, session[None])[0, -1],
        expected,
    )


def test_arnn_neighbours_follow_their_meta_paths():
    # Two towns; users and categories each join POIs of both.
    poi = np.arange(40)
    checkins = table(
        "a" * 40, user=poi % 4, poi=poi, lat=poi // 20 + poi / 1e4, category=poi % 5
    )
    X = CheckinSequencer().fit_transform(checkins)
    ids = X.pois.ids.to_numpy()
    near, visitor, category = np.split(ids[meta_path_neighbours(X, 3)], 3, axis=1)
    own = ids[:, None]
    assert (near // 20 == own // 20).all()
    assert (visitor % 4 == own % 4).all()
    assert (category % 5 == own % 5).all()
    assert (np.hstack([near, visitor, category]) != own).all()


def test_arnn_attends_to_neighbours(train):
    module = Case("arnn", train).module
    others = module.poi_table[module.neighbours[5]]
    expected = (others @ module.query(module.poi_table[5])).softmax(0) @ others
    assert_close(module.embed(torch.tensor([5]))[0, 8:], expected)


def test_unknown_names_and_presets():
    with pytest.raises(ValueError, match="'best' is not allowed"):
        make_baseline("best")
    with pytest.raises(ValueError, match="has no preset"):
        make_baseline("ucf", preset="paper")
