"""Search over STUIC-SAN's k^t, k^s, n and d, on a simulated city."""

from sklearn.model_selection import GridSearchCV

from poiest import (
    LeaveLastOut,
    evaluate,
    make_checkins,
    make_stuic_san,
    predict_topk,
    split_last,
)

train, test = split_last(make_checkins(n_users=100, n_pois=200, n_checkins=4_000))
grid = {
    "intervals__max_time_interval": [512, 4096],  # k^t
    "intervals__max_distance": [50, 5000],  # k^s
    "sequence__max_len": [20, 50],  # n
    "model__dim": [16, 32],  # d
}
pipe = make_stuic_san(max_epochs=5, random_state=0)
search = GridSearchCV(pipe, grid, cv=LeaveLastOut(), n_jobs=2).fit(train)

print(search.best_params_)
print(evaluate(search, test).round(3))
print(predict_topk(search, users=[0], k=5))
