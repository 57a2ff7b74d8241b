"""Search, fit and recommend on a Dask cluster. Needs the ``dask`` extra."""

import dask.dataframe as dd
import joblib
from dask.distributed import Client
from sklearn.model_selection import GridSearchCV

from poiest import LeaveLastOut, make_checkins, make_mobility, make_sanst

if __name__ == "__main__":
    checkins = make_checkins(n_users=100, n_pois=200, n_checkins=4_000)
    # In place of dd.read_parquet("checkins/"). Every user spans the partitions.
    table = dd.from_pandas(checkins.sort_values("time"), npartitions=4, sort=False)

    # For your own cluster, pass its scheduler's address instead.
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        # A search fits its candidates on the workers, each on the whole pandas table.
        pipe, grid = make_sanst(max_epochs=3, random_state=0), {"model__dim": [16, 32]}
        search = GridSearchCV(pipe, grid, cv=LeaveLastOut(), n_jobs=-1)
        with joblib.parallel_config("dask"):
            print(search.fit(checkins).best_params_)

        # The workers count, and this process trains the ranker on a sample of users.
        model = make_mobility(random_state=0).fit(table)
        print(model.predict_topk(table, k=3).compute())
