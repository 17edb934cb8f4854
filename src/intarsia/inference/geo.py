"""GeoJSON, and the georeferencing of GeoTIFFs, which needs the rasterio extra."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from intarsia.classes import Array, Classes, hex_colour
from intarsia.console import log
from intarsia.data.images import is_tiff_name
from intarsia.data.outlines import polygons_with_holes


@dataclass(frozen=True)
class Georeference:
    crs: Any
    transform: Any

    def to_world(self, points: Array) -> Array:
        """Pixel corners to longitude and latitude, as GeoJSON requires."""
        from rasterio.warp import transform

        x, y = (points @ np.reshape(self.transform[:6], (2, 3))[:, :2].T + (self.transform.c, self.transform.f)).T
        return np.column_stack(transform(self.crs, "EPSG:4326", x, y) if self.crs else (x, y))

    def tiff_bytes(self, values: Array, palette: Array | None) -> bytes:
        from rasterio.io import MemoryFile

        bands = np.atleast_3d(values).transpose(2, 0, 1)
        size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
        with MemoryFile() as memory:
            options = {"driver": "GTiff", "compress": "deflate", "zlevel": 1, "tiled": True, "dtype": bands.dtype}
            with memory.open(crs=self.crs, transform=self.transform, **size, **options) as raster:
                if palette is not None:
                    raster.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
                raster.write(bands)
            return bytes(memory.read())


def read_georeference(name: str) -> Georeference | None:
    if not is_tiff_name(name):
        return None
    import tifffile

    with open(name, "rb") as file:
        if file.read(2) not in (b"II", b"MM"):
            return None
    with tifffile.TiffFile(name) as tiff:
        if not any(tag in tiff.pages.first.tags for tag in ("ModelTiepointTag", "ModelTransformationTag")):
            return None
    if not find_spec("rasterio"):
        log.warning("%s: install rasterio (the `geo` extra) to keep its georeferencing.", name)
        return None
    import rasterio

    with rasterio.open(Path(name).resolve(), driver="GTiff") as raster:
        return Georeference(raster.crs, raster.transform)


def feature_collection(mask: Array, classes: Classes, place: Georeference | None) -> dict[str, Any]:
    """One polygon, with its holes, for each region that is not background."""
    polygons = list(polygons_with_holes(mask, classes.background))
    rings = [ring for _, members in polygons for ring in members]
    if place and rings:
        rings = np.split(place.to_world(np.concatenate(rings)), np.cumsum([len(ring) for ring in rings[:-1]]))
    # Traced outer rings run clockwise with y up, and GeoJSON wants the opposite. A north-up map has flipped y already.
    step = 1 if place and place.transform.determinant < 0 else -1
    remaining, features = iter(rings), []
    for index, members in polygons:
        pixels = round(-sum(cv2.contourArea(ring.astype(np.int32), oriented=True) for ring in members))
        colour = hex_colour(classes.colours[index])
        features.append(
            {
                "type": "Feature",
                "properties": {"class": classes.names[index], "index": index, "pixels": pixels, "fill": colour},
                "geometry": {"type": "Polygon", "coordinates": [next(remaining)[::step].tolist() for _ in members]},
            }
        )
    return {"type": "FeatureCollection", "features": features}
