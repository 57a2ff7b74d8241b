"""Arrays, geometry, time, ids and limits: nothing here knows of check-ins."""
