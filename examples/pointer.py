"""Measure what pointer=True, and then the time asked, add to the two papers' models."""

from experiment import Experiment, paired_gains, tabulate, with_time_given

from poiest import make_baseline, make_sanst, make_stuic_san

POINTING = {
    "sanst, pointer": make_sanst(pointer=True),
    "stuic_san, pointer": make_stuic_san(pointer=True),
}


def last(experiment):
    """Both models with and without the pointer, on each user's last check-in."""
    plain = {"sanst": make_sanst(), "stuic_san": make_stuic_san()}
    models = {"frequency": make_baseline("frequency")} | POINTING | plain
    results = with_time_given(experiment.run(models, repeated=POINTING))
    experiment.write("pointer", tabulate(results, "frequency"))


def relations(experiment):
    """What the tables of days, and of time and distance intervals, gain under a pointer."""
    bare = {"clip": "passthrough", "intervals": "passthrough"}
    models = POINTING | {
        "sans, pointer": make_sanst(pointer=True, time_window=0),
        "stuic_se, pointer": make_stuic_san(pointer=True, **bare),
    }
    results = experiment.run(models, repeated=models)
    claims = [
        ("sanst, pointer", "sans, pointer"),
        ("stuic_san, pointer", "stuic_se, pointer"),
    ]
    for stem, protocol in [("relations", "full"), ("relations_timed", "timed")]:
        experiment.write(stem, paired_gains(results, claims, protocol))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (last, relations)}
    experiment = Experiment(__doc__, list(parts))
    for name in experiment.args.parts:
        parts[name](experiment)
