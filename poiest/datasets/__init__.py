"""Read, fetch and simulate check-ins."""
