"""Build a city guide's feed from a catalogue and check-ins, and draw it in feed.html.

The city is simulated. The map needs the ``plot`` extra.
"""

import numpy as np
import pandas as pd

import poiest

HOURS = {"Cafe": "07:00-17:00", "Restaurant": "12:00-23:00", "Bar": "17:00-02:00"}

city = poiest.make_checkins(n_users=200, n_pois=500, n_checkins=10_000)
venues = city.drop_duplicates("poi")[["poi", "lat", "lon", "category", "name"]]
venues = venues.assign(
    private=venues["category"] == "Home",
    opening_hours=venues["category"].map(HOURS),
    price=np.random.default_rng(0).integers(1, 5, len(venues)),
)
# The guide's own log says only who went where, and when. Some venues have just opened.
checkins = city.loc[city["poi"] % 20 != 0, ["user", "poi", "time"]]
model = poiest.make_mobility(
    pois=venues, features=[poiest.POIColumn("price")], random_state=0
)
model.fit(checkins)

user = 7
history = city.loc[checkins.index[checkins["user"] == user]]
here = history[["lat", "lon"]].iloc[-1].to_dict()
shelves = {
    "Coffee tomorrow": {"at": "2024-12-07 09:00", "where": {"category": "Cafe"}},
    "New for dinner near you": here
    | {
        "at": "2024-12-06 19:00",
        "radius_km": 1.5,
        "where": {"category": "Restaurant", "price": [1, 2]},
        "exclude_visited": True,
    },
    "Still open": here
    | {"at": "2024-12-06 23:30", "where": {"category": ["Bar", "Restaurant"]}},
}
requests = pd.DataFrame(shelves.values(), index=list(shelves)).assign(user=user)
feed = model.predict_topk(requests=requests, k=3, explain=True)
print(
    feed[["request", "rank", "name", "score", "reasons"]]
    .round(2)
    .to_string(index=False)
)

pins = feed.drop_duplicates("poi")
poiest.plot_map(history, pins.assign(rank=range(1, len(pins) + 1))).save("feed.html")
print("Wrote feed.html")
