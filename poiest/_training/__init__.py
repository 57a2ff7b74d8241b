"""The skorch net that every learned model trains with, and its batches."""
