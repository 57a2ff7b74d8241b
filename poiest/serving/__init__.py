"""The HTTP server behind ``poiest serve``.

Only the modules that speak HTTP need the ``serve`` extra. The command line shares the
others.
"""
