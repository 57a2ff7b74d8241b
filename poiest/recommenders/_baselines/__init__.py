"""The systems that the two papers compare with. `make_baseline` builds their pipelines."""
