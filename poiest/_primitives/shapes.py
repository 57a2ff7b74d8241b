"""The centres of shapes, which need shapely."""

import numpy as np


def centres(shapes: np.ndarray, *, in_degrees: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of each shape's centroid, or NaN for an empty or missing one.

    A shape in degrees that spans over half the globe is taken to cross the date line.
    """
    import shapely

    west, _, east, _ = shapely.bounds(shapes).T
    crosses = (east - west > 180) & in_degrees
    shapes = shapes.copy()
    shapes[shapely.is_empty(shapes)] = None
    shapes[crosses] = shapely.transform(
        shapes[crosses], lambda xy: xy + np.outer(xy[:, 0] < 0, [360, 0])
    )
    points = shapely.centroid(shapes)
    x = shapely.get_x(points)
    x[crosses] = x[crosses].round(9)
    return x - 360 * (crosses & (x > 180)), shapely.get_y(points)
