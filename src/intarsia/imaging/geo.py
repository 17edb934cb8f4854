"""Reading the georeferencing of GeoTIFFs, which needs the rasterio extra, and writing masks as GeoJSON."""

import os
import warnings
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from intarsia.classes import Array, Classes, hex_colour
from intarsia.errors import FileError
from intarsia.imaging.georeference import Georeference
from intarsia.imaging.polygons import polygons_with_holes
from intarsia.imaging.read import is_tiff_name
from intarsia.imaging.tiff import TIFF_STARTS
from intarsia.utils.console import log
from intarsia.utils.files import PathLike, read_text, require_regular

PLACING_TAGS = ("ModelTiepointTag", "ModelTransformationTag")


def pixel_size(path: PathLike) -> float | None:
    """The side of a georeferenced raster's central pixel on the ground, in metres, or None where it is unknown.

    Args:
        path: Any name. Only a TIFF is opened, and only if rasterio is installed.
    """
    if not is_tiff_name(os.fspath(path)) or not find_spec("rasterio"):
        return None
    try:
        place = read_georeference(os.fspath(path))
    except FileError:
        return None
    return place.pixel_size if place else None


def read_georeference(name: str) -> Georeference | None:
    """A TIFF's place, from its transform, its ground control points or a world file. None if it has none.

    Args:
        name: Any name. Only a TIFF is opened.
    """
    if not is_tiff_name(name):
        return None
    try:
        if not _may_be_placed(Path(name)):
            return None
        if not find_spec("rasterio"):
            log.warning("%s: install rasterio (the `geo` extra) to keep its georeferencing.", name)
            return None
        return _read_with_rasterio(Path(name).absolute())
    except FileError, MemoryError:
        raise
    except Exception as error:  # tifffile and GDAL raise all manner of types on damaged files
        raise FileError(name, f"has georeferencing that cannot be read ({error}). Export it again.") from None


def _sidecars(path: Path) -> list[Path]:
    """The files beside a TIFF from which GDAL may take its place."""
    candidates = []
    for suffix in (".tfw", f"{path.suffix.lower()}w", ".wld", ".tab"):
        candidates.append(path.with_suffix(suffix))
        candidates.append(path.with_suffix(suffix.upper()))
    candidates.append(Path(f"{path}.aux.xml"))
    return [candidate for candidate in candidates if candidate.exists()]


def _may_be_placed(path: Path) -> bool:
    """A quick look, which spares plain TIFFs the import of rasterio."""
    import tifffile

    require_regular(path)
    with path.open("rb") as file:
        if file.read(2) not in TIFF_STARTS:
            return False
    sidecars = _sidecars(path)
    for sidecar in sidecars:
        require_regular(sidecar)
    with tifffile.TiffFile(path) as tiff:
        return bool(sidecars) or any(tag in tiff.pages.first.tags for tag in PLACING_TAGS)


def _read_with_rasterio(path: Path) -> Georeference | None:
    import rasterio

    quiet = warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with quiet, rasterio.open(path, driver="GTiff") as raster:
        control_points, control_crs = raster.gcps
        if not raster.transform.is_identity:
            crs = raster.crs or _projection_beside(path)
            return Georeference(crs=crs, transform=raster.transform, control_points=[], shape=raster.shape)
        if not control_points:
            return None
        place = Georeference(crs=control_crs, transform=None, control_points=control_points, shape=raster.shape)
        place.to_map(np.zeros((1, 2)))  # fails here, with the file's name, if the points fix no transform
        return place


def _projection_beside(path: Path) -> Any:
    """The CRS in the `.prj` file that often comes with a world file. GDAL does not read it for a TIFF."""
    import rasterio

    projection_file = path.with_suffix(".prj")
    if projection_file.is_file():
        with suppress(FileError, rasterio.errors.CRSError):
            return rasterio.CRS.from_wkt(read_text(projection_file))
    return None


def feature_collection(mask: Array, classes: Classes, place: Georeference | None) -> dict[str, Any]:
    """GeoJSON with one polygon, with its holes, for each region that is not background.

    Args:
        mask: (H, W) class indices.
        classes: The classes, which give each polygon's name and colour.
        place: Where the mask lies, or None to keep pixel coordinates.
    """
    polygons = list(polygons_with_holes(mask, skip=classes.background))
    all_rings = [ring for _, rings in polygons for ring in rings]
    coordinates = iter(_geojson_rings(all_rings, place))
    features = []
    for index, rings in polygons:
        properties = {
            "class": classes.names[index],
            "index": classes.names.index(classes.names[index]),  # several values may stand for one class
            "pixels": _pixel_count(rings),
            "fill": hex_colour(classes.colours[index]),
        }
        geometry = {"type": "Polygon", "coordinates": [next(coordinates).tolist() for _ in rings]}
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    return {"type": "FeatureCollection", "features": features}


def _geojson_rings(rings: list[Array], place: Georeference | None) -> list[Array]:
    """Rings of pixel corners, in the coordinates and the direction that GeoJSON wants."""
    if place and rings:
        points = place.to_world(np.concatenate(rings))  # all at once, since each conversion is slow to set up
        ring_ends = np.cumsum([len(ring) for ring in rings])
        rings = np.split(points, ring_ends[:-1])
    # Traced outer rings run clockwise with y up, and GeoJSON wants the opposite. A north-up map has flipped y already.
    if place and place.flips_y:
        return rings
    return [ring[::-1] for ring in rings]


def _pixel_count(rings: list[Array]) -> int:
    """A polygon's area. As they are traced, the outer ring's signed area is negative and its holes' are positive."""
    signed_area = sum(cv2.contourArea(ring.astype(np.int32), oriented=True) for ring in rings)
    return round(-signed_area)
