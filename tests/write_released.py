"""Write the model files, from simulated data, that later releases must open.

Run it when the format version changes or a kind of model is added. It never
replaces a file.
"""

import json
from pathlib import Path

from models import NAMES, small

from poiest import make_checkins, save
from poiest.persistence._schema import FORMAT_VERSION

if __name__ == "__main__":
    folder = Path(__file__).parent / "released" / f"format{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    index = folder / "answers.json"
    answers = json.loads(index.read_text()) if index.exists() else {}
    for name in NAMES:
        if name in answers:
            continue
        model = small(name)
        if "intervals" in model.named_steps:
            k_s = min(model["intervals"].max_distance, 16)
            model.set_params(
                intervals__max_time_interval=16, intervals__max_distance=k_s
            )
        model.fit(make_checkins(6, 24, 360 if "mobility" in name else 90))
        save(model, folder / f"{name}.poiest")
        ranked = model.predict_topk(users=[0, 1], k=3, at="2025-01-01 19:00")
        answers[name] = ranked[["poi", "score"]].to_dict("list")
    index.write_text(json.dumps(answers) + "\n")
