"""Older files in situations that the released ones lack, made by editing their records."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from pandas.testing import assert_frame_equal

import poiest
from poiest import InputError, load, make_checkins, save
from poiest._data.memory import Forgotten
from poiest._engine.crowd import Counts
from poiest.persistence._file import _digest, _read, migrated
from poiest.persistence._objects import Builder, describe
from poiest.persistence._schema import FORMAT_VERSION
from poiest.persistence._values import TreeEncoder, decode, records_in
from tests.test_layout import imports

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

RELEASED = Path(__file__).parents[1] / "released"
OLDER = [
    f for n in range(1, FORMAT_VERSION) for f in RELEASED.glob(f"format{n}/*.poiest")
]
CHECKINS = make_checkins(6, 24, 360)
YEAR_2099 = pd.Timestamp("2099-01-01")


class OldFile:
    """A released file's records, to edit by their kind or their estimator's name."""

    def __init__(self, name):
        self.version, _, arrays = _read((RELEASED / name).with_suffix(".poiest"))
        self.described = decode(json.loads(arrays["description"].tobytes()), arrays)

    def __getitem__(self, kind):
        return next(
            record.fields
            for record in records_in(self.described, set())
            if kind
            in (record.kind, record.fields.get("name"), record.fields.get("class"))
        )

    def loaded(self, folder):
        encoder = TreeEncoder()
        text = json.dumps(encoder(self.described)).encode()
        arrays = encoder.arrays | {"description": np.frombuffer(text, np.uint8)}
        metadata = {"format": "poiest", "version": str(self.version)}
        metadata["sha256"] = _digest(arrays)
        safetensors.numpy.save_file(arrays, folder / "old", metadata)
        return load(folder / "old")


def shown(model, history):
    return set(model.predict_topk(history, k=99)["poi"])


def as_fixes(visits):
    visits = visits[["user", "time", "lat", "lon"]]
    return pd.concat(
        [visits, visits.assign(time=visits["time"] + pd.Timedelta("25min"))]
    )


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_a_migration_uses_none_of_todays_classes(version):
    folder = Path(poiest.persistence.__file__).parent
    allowed = ("typing.", "numpy", "pandas")
    allowed += ("poiest.persistence._values.", "poiest.persistence._format")
    names = imports(folder / f"_format{version}.py")
    assert [name for name in names if not name.startswith(allowed)] == []


@pytest.mark.parametrize(
    "file", sorted(OLDER), ids=lambda f: f"{f.parent.name}-{f.stem}"
)
def test_a_migration_gives_the_fields_that_are_stored_today(file):
    def layout(described):
        return {
            (
                record.kind,
                *sorted(record.fields),
                *sorted(record.fields.get("state", ())),
            )
            for record in records_in(described, set())
        }

    old = OldFile(file)
    described = migrated(old.described, old.version)
    assert layout(described) == layout(describe(Builder([])(described)))


# Format 1


def test_format_1_is_counted_as_a_fit_counts():
    model = load(RELEASED / "format1" / "mobility.poiest")
    for name, expected in vars(Counts.of(model[0].sequences_)).items():
        counted = getattr(model[-1].crowd_.counts, name)
        np.testing.assert_array_equal(counted.items(), expected.items())


def test_format_1_without_histories_answers_as_the_whole_file_does(tmp_path):
    old = OldFile("format1/mobility")
    sequences = old["Sequences"]["fields"]
    for name in ("poi", "time", "clock", "users"):
        sequences[name] = sequences[name][:0]
    sequences["offsets"] = sequences["offsets"][:1]
    whole = load(RELEASED / "format1" / "mobility.poiest")
    history = CHECKINS[CHECKINS["user"] == 1].assign(user="guest")
    answers = [
        model.predict_topk(history, k=3, at="2025-01-01 19:00")
        for model in (old.loaded(tmp_path), whole)
    ]
    assert_frame_equal(*answers, rtol=0.01)


# Format 2


def test_format_2_keeps_its_catalogues_changes_for_the_next_fit(tmp_path):
    old = OldFile("format2/mobility_with_catalogue")
    pois = old["POITable"]
    pois["closed"][pois["ids"] == 7] = True
    pois["attributes"]["price"][pois["ids"] == 7] = 9
    sequencer = old.loaded(tmp_path)[0]
    assert sequencer.min_visitors == sequencer.sequences_.pois.min_visitors == 3
    venues = sequencer.pois.set_index("poi")
    assert venues.index[venues["closed"].astype(bool)].tolist() == [4, 7]
    assert venues.loc[[7, 8], "price"].tolist() == [9, 2]


def test_format_2_drops_the_users_that_a_catalogue_brought_along(tmp_path):
    old = OldFile("format2/mobility_handed_on")
    pois = old["POITable"]
    pois["attributes"]["user"] = np.full(len(pois["ids"]), "secret", dtype=object)
    save(old.loaded(tmp_path), tmp_path / "new")
    assert b"secret" not in (tmp_path / "new").read_bytes()


def test_format_2_stops_counting_a_stray(tmp_path):
    old = OldFile("format2/markov")
    old["Memory"]["checkins"]["time"][0] = 0
    model, checkins = old.loaded(tmp_path), make_checkins(6, 24, 90)
    checkins.loc[checkins["time"].idxmin(), "time"] = pd.Timestamp("1970-01-01")
    fresh = poiest.make_baseline("markov").fit(checkins)
    assert model[0].sequences_.stray.sum() == 1
    assert_frame_equal(model.predict_topk(), fresh.predict_topk())


def test_a_finder_of_format_2_knows_its_stays_as_one_of_format_3_does():
    old, new = (
        load(RELEASED / f"format{n}/frequency_from_fixes.poiest") for n in (2, 3)
    )
    logs = old[0].log_, new[0].log_
    stays = [sorted(zip(log.stays.time, log.poi, strict=True)) for log in logs]
    assert stays[0] == stays[1]
    retried = as_fixes(make_checkins(6, 24, 90).query("user == 0").head(3))
    assert len(old.partial_fit(retried)[1].sequences_.poi) == len(logs[1].poi)


def test_a_finder_that_format_2_handed_on_drops_what_is_private_today(tmp_path):
    old = OldFile("format2/frequency_from_fixes")
    memory, finder = old["Memory"], old["VisitFinder"]["state"]
    for name in ("poi", "time", "clock", "end"):
        memory["checkins"][name] = memory["checkins"][name][:0]
    memory |= {"users": memory["users"][:0], "sizes": memory["sizes"][:0]}
    old["POITable"]["home"][:] = False
    places = finder["places_"] = finder["places_"].assign(private=False)
    finder["visitors_"] = finder["visitors_"][:0]
    kept = old.loaded(tmp_path)[0].places_["poi"]
    assert kept.tolist() == places["poi"][places["n_visitors"] >= 3].tolist()
    assert 0 < len(kept) < len(places)


def test_a_forecaster_that_format_2_handed_on_gets_an_even_volume(tmp_path):
    old = OldFile("format2/forecaster")
    memory = old["Memory"]
    memory["checkins"] = {
        name: values[:0] if isinstance(values, np.ndarray) else values
        for name, values in memory["checkins"].items()
    }
    memory |= {"users": memory["users"][:0], "sizes": memory["sizes"][:0]}
    model, history = old.loaded(tmp_path), make_checkins(6, 24, 360)
    assert model[-1].everyone_.volume_.level == pytest.approx(360 / 300, rel=0.05)
    visits = model.predict_visits("2024-10-28", "2024-11-01", history=history, k=1)
    assert visits["probability"].between(0.01, 0.9).all()


# Format 3


@pytest.mark.parametrize("name", ["markov_after_updates", "frequency_from_fixes"])
def test_a_forgotten_user_whose_clock_said_2099_can_start_anew(name, tmp_path):
    old, is_gps = OldFile(f"format3/{name}"), name.endswith("fixes")
    last = YEAR_2099 + pd.Timedelta("25min" if is_gps else 0)
    gone = Forgotten().with_users(pd.Index([9]), last.value // 1000)
    for kind in ["Memory", "Log"][: 1 + is_gps]:
        fields = old[kind]["forgotten"].fields
        fields |= {"salt": gone.salt, "hashes": gone.hashes, "until": gone.until}
    model = old.loaded(tmp_path)

    def remembers_after(*times):
        rows = CHECKINS.head(len(times)).assign(user=9, time=pd.to_datetime(times))
        model.partial_fit(as_fixes(rows) if is_gps else rows)
        return 9 in model[-2].sequences_.users

    assert not remembers_after(pd.Timestamp("2024-06-01"), YEAR_2099)
    assert remembers_after(pd.Timestamp("2024-10-28"))


def test_a_forgotten_user_who_outlasted_the_others_stays_forgotten(tmp_path):
    old = OldFile("format3/markov_after_updates")
    old["Memory"]["forgotten"].fields["until"][:] = pd.Timestamp("2026").value // 1000
    rows = CHECKINS.head(1).assign(user=5, time=pd.Timestamp("2025-06-01"))
    assert 5 not in old.loaded(tmp_path).partial_fit(rows)[0].sequences_.users


def test_a_listed_home_is_private_though_its_regulars_clock_said_1970(tmp_path):
    old = OldFile("format3/markov_after_updates")
    memory, pois = old["Memory"], old["POITable"]
    pois["min_visitors"] = 99  # so that only listed places without a regular are public
    stranger = CHECKINS.head(0)
    home = pois["ids"].get_loc(min(shown(old.loaded(tmp_path), stranger)))
    checkins, stray = memory["checkins"], memory["checkins"]["stray"]
    checkins["poi"][stray] = home
    memory["sizes"][memory["users"] == 1] += 4
    for name, values in checkins.items():
        if isinstance(values, np.ndarray):
            checkins[name] = values.repeat(1 + 4 * stray)
    assert pois["ids"][home] not in shown(old.loaded(tmp_path), stranger)


@pytest.mark.parametrize("name", ["discovery", "discovery_handed_on"])
def test_a_home_in_another_language_becomes_private(name, tmp_path):
    old, stranger = OldFile(f"format3/{name}"), CHECKINS.head(0)
    pois = old["POITable"]
    homes = set(pois["ids"][pois["categories"][pois["category"]] == "Restaurant"])
    assert homes & shown(old.loaded(tmp_path), stranger)
    pois["categories"] = pois["categories"].str.replace("Restaurant", "Wohnung")
    model = old.loaded(tmp_path)
    assert not homes & shown(model, stranger)
    if name.endswith("handed_on"):
        with pytest.raises(InputError, match="from a model that remembers them"):
            save(model, tmp_path / "new", histories=False)
    else:
        save(model, tmp_path / "new", histories=False)
        assert b"Wohnung" not in (tmp_path / "new").read_bytes()


@pytest.mark.parametrize(("category", "is_given"), [("Café", True), ("Wohnung", False)])
def test_a_finder_gives_no_stranger_a_venue_that_is_a_home(
    category, is_given, tmp_path
):
    old = OldFile("format3/frequency_from_fixes")
    finder = old["VisitFinder"]
    places = finder["state"]["places_"].assign(category=None)
    row = places["n_visitors"].idxmax()
    as_venue = {"listed": True, "found": False, "private": False, "category": category}
    places.loc[row, list(as_venue)] = list(as_venue.values())
    venue = places.loc[[row], ["poi", "lat", "lon", "category"]]
    finder["params"] |= {"pois": venue, "min_visitors": 2}
    finder["state"]["places_"] = places
    there = as_fixes(venue.assign(user=9, time=pd.Timestamp("2024-11-01")))
    stay = old.loaded(tmp_path)[0].transform(there)
    assert stay["poi"].isin(venue["poi"]).tolist() == [is_given]


def test_a_place_found_at_a_private_venue_stays_private_when_that_moves(tmp_path):
    old = OldFile("format3/frequency_from_fixes")
    finder = old["VisitFinder"]
    places = finder["state"]["places_"]
    busiest = places.nlargest(1, "n_visitors")
    venue = busiest[["lat", "lon"]].assign(poi="flat", private=True)
    listed = busiest.assign(poi="flat", listed=True, found=False, stated=np.int8(1))
    finder["params"] |= {"pois": venue, "min_visitors": 2}
    finder["state"]["places_"] = pd.concat(
        [places, listed.assign(n_visitors=0)], ignore_index=True
    ).assign(private=True)
    model = old.loaded(tmp_path).partial_fit(pois=venue.assign(lat=50.0))
    private = model[0].places_.set_index("poi")["private"]
    assert private[busiest["poi"]].all()
    assert not private.all()


def test_a_model_with_ends_keeps_its_group_of_stays():
    model = load(RELEASED / "format3" / "mobility_with_catalogue.poiest")
    assert "StayLengths" in [type(g).__name__ for g in model[-1].features_.groups]


def test_a_stored_network_reads_an_input_far_outside_as_one_at_its_bound(tmp_path):
    def answer(density):
        old = OldFile("format3/discovery")
        old["Neighbourhood"]["state"]["density_"][:, 2] = density
        return old.loaded(tmp_path).predict_topk(users=[0])

    assert_frame_equal(answer(1e6), answer(1e12))
