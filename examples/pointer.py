"""Measure what pointer=True adds to the two papers' models, and to the mobility model."""

from accuracy import with_time_given
from experiment import Experiment, tabulate

from poiest import make_baseline, make_mobility, make_sanst, make_stuic_san


def last(experiment):
    """Both models with and without the pointer, on each user's last check-in."""
    plain = {"sanst": make_sanst(), "stuic_san": make_stuic_san()}
    pointing = {
        "sanst, pointer": make_sanst(pointer=True),
        "stuic_san, pointer": make_stuic_san(pointer=True),
    }
    models = {"frequency": make_baseline("frequency")} | pointing | plain
    results = experiment.run(models, repeated=pointing)
    experiment.write("pointer", tabulate(results, "frequency"))


def signal(experiment):
    """The mobility model with and without such a model's scores as a feature."""
    models = {
        "mobility": make_mobility(),
        "with pointer": make_mobility(sequence_model=make_sanst(pointer=True)),
    }
    results = with_time_given(experiment.run(models))
    experiment.write("pointer_signal", tabulate(results, "mobility"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (last, signal)}
    experiment = Experiment(__doc__, list(parts))
    for name in experiment.args.parts:
        parts[name](experiment)
