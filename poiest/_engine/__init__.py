"""Arrays in, arrays out: what every model shares between a request and its answer."""
