"""Measure what pointer=True adds to the two papers' models."""

from experiment import Experiment, tabulate

from poiest import make_baseline, make_sanst, make_stuic_san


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


if __name__ == "__main__":
    last(Experiment(__doc__, ["last"]))
