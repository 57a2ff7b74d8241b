"""Tables in and out: the public questions, asked of the engine."""
