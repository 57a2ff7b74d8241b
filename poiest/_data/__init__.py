"""The checked table, the POIs, sequences and queries."""
