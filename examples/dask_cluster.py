"""Search and recommend on a Dask cluster. Needs the ``dask`` extra."""

import dask.dataframe as dd
import joblib
from dask.distributed import Client
from sklearn.model_selection import GridSearchCV

from poiest import LeaveLastOut, make_checkins, make_sanst, predict_topk

if __name__ == "__main__":
    checkins = make_checkins(n_users=100, n_pois=200, n_checkins=4_000)
    pipe = make_sanst(max_epochs=3, random_state=0)
    search = GridSearchCV(pipe, {"model__dim": [16, 32]}, cv=LeaveLastOut(), n_jobs=-1)

    # For your own cluster, pass its scheduler's address instead.
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        with joblib.parallel_config("dask"):
            search.fit(checkins)
        histories = dd.from_pandas(checkins, npartitions=4)
        print(predict_topk(search, histories, k=3).compute())
