"""Train on a simulated city, compare with counting, and ask where a user goes next."""

from poiest import compare, make_checkins, make_mobility, split_last

checkins = make_checkins(n_users=200, n_pois=400, n_checkins=8_000)
train, test = split_last(checkins)
print(compare({"mobility": make_mobility(random_state=0)}, train, test).round(3))

model = make_mobility(random_state=0).fit(checkins)
history = checkins[checkins["user"] == 0]
ranked = model.predict_topk(history, k=5, at="2024-12-06 19:00", explain=True)
print(ranked[["rank", "name", "score", "visits", "reasons"]])
