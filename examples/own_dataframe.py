"""Use a DataFrame with your own column names and ids. The visits here are made up."""

import pandas as pd

from poiest import make_mobility

visits = pd.DataFrame(
    [
        ("ana", "bakery", "2024-05-06 08:10", 52.3702, 4.8952),
        ("ana", "office", "2024-05-06 09:00", 52.3376, 4.8725),
        ("ana", "bakery", "2024-05-07 08:05", 52.3702, 4.8952),
        ("ben", "office", "2024-05-06 08:45", 52.3376, 4.8725),
        ("ben", "pool", "2024-05-06 18:30", 52.3464, 4.8560),
    ],
    columns=["customer", "venue", "when", "lat", "lon"],
)
names = {"user": "customer", "poi": "venue", "time": "when"}
model = make_mobility(random_state=0).set_params(sequence__columns=names).fit(visits)
print(model.predict_topk(users=["ana", "ben"], k=2))

# Someone new needs no refit, no id, and no coordinates for known places.
newcomer = pd.DataFrame({"venue": ["pool"], "when": ["2024-05-08 18:00"]})
print(model.predict_topk(newcomer, k=2, exclude_visited=True))
