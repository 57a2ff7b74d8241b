"""trackintel's side of stays.py, which runs it with trackintel's own Python."""

import json
import re
import sys
import time
from pathlib import Path

import geopandas as gpd
import pandas as pd
import trackintel as ti

if __name__ == "__main__":
    source, target = sys.argv[1:]
    fixes = pd.read_parquet(source)
    table = gpd.GeoDataFrame(
        {"user_id": fixes["user"], "tracked_at": fixes["time"].dt.as_unit("ns")},
        geometry=gpd.points_from_xy(fixes["lon"], fixes["lat"]),
        crs=4326,
    )
    positionfixes = ti.Positionfixes(table)
    start = time.process_time()
    _, stays = positionfixes.generate_staypoints(
        dist_threshold=200, time_threshold=30, gap_threshold=24 * 60, include_last=True
    )
    seconds = time.process_time() - start
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    stays, _ = stays.generate_locations(epsilon=50, num_samples=1, agg_level="dataset")
    names = {"user_id": "user", "started_at": "time", "finished_at": "end"}
    pd.DataFrame(stays[list(names)]).rename(columns=names).assign(
        poi=stays["location_id"].astype(int), lat=stays.geometry.y, lon=stays.geometry.x
    ).to_parquet(target)
    print(json.dumps({"cpu_s": seconds, "peak_gb": int(peak[1]) / 1e6}))
