"""From requests to ranked POIs."""
