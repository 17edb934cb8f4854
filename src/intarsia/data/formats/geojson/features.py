"""Reading the polygons of one GeoJSON file, with what QuPath says about each."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from intarsia.classes import Array, Colour, unpack
from intarsia.data.class_tables.entries import clean_label
from intarsia.data.class_tables.table import HEX_COLOUR
from intarsia.data.formats.shapes.rasterise import blaming
from intarsia.errors import FileError

AREA_TYPES = ("Polygon", "MultiPolygon")
STROKE_TYPES: dict[str, Literal["line", "points"]] = {"LineString": "line", "Point": "points", "MultiPoint": "points"}
QUPATH_OLD_ID = re.compile(r"Path\w+Object|TMACoreObject")
# These frame the annotations, and are none themselves.
QUPATH_FRAME_TYPES = ("root", "tmaCore", "tma_core", "PathRootObject", "TMACoreObject")
QUPATH_ANNOTATION_TYPES = ("annotation", "PathAnnotationObject")
QUPATH_FRAME_CLASS = "Region*"
QUPATH_IGNORED_CLASS = "Ignore*"
EPSG_CODE = re.compile(r"EPSG(?::[\d.]*:|:|/\d+/)(\d+)$", re.IGNORECASE)
LONGITUDE_LATITUDE_CODE = 4326

JsonObject = dict[str, Any]


@dataclass(eq=False, slots=True)
class Feature:
    """One object.

    Args:
        number: Its place in its file, from 1.
        polygons: Its parts, each as an outer ring and then its holes. A ring is (N, 2) x and y.
        properties: Those of its properties that are texts or numbers. Of QuPath's, only the classification.
        colour: Its class's colour, if the file has one.
        stroke: Whether its one ring is a line or points, as QuPath's scribbles are. None for an area.
    """

    number: int
    polygons: list[list[Array]]
    properties: JsonObject
    colour: Colour | None
    stroke: Literal["line", "points"] | None = None

    @property
    def bounds(self) -> Array:
        """The least x and y, and then the greatest."""
        points = np.concatenate([rings[0] for rings in self.polygons])
        return np.concatenate((points.min(axis=0), points.max(axis=0)))


@dataclass(frozen=True)
class Layer:
    """One GeoJSON file.

    Args:
        name: Its path within the dataset.
        features: Those of its features that have an area, and QuPath's classified lines and points.
        bounds: The (features, 4) bounds of those.
        epsg: The code of the coordinate system that it declares, if it does.
        is_from_qupath: Whether QuPath wrote it, so that it is in pixels whatever the image.
    """

    name: str
    features: list[Feature]
    bounds: Array
    epsg: int | None
    is_from_qupath: bool


def is_geojson(document: Any) -> bool:
    """Whether parsed JSON is a feature, a collection of them, or a plain list of them as QuPath can write.

    Args:
        document: The parsed JSON.
    """
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and first.get("type") in ("Feature", "FeatureCollection", *AREA_TYPES)


def read_layer(root: Path, name: str, document: Any, left_out: Counter[str]) -> Layer:
    """Take the polygons from a file's content. Any fault is a FileError.

    Args:
        root: The dataset's folder.
        name: The file's path within it.
        document: The file's parsed JSON.
        left_out: Counts the features that outline no object, such as points and lines.
    """
    path = root / name
    if document != [] and not is_geojson(document):
        raise FileError(path, "is not a GeoJSON feature or a collection of them. Export it again.")
    with blaming(path, "the list of features"):
        records = list(_records(document))

    features = []
    unclassified = []
    is_from_qupath = False
    for number, record in enumerate(records, start=1):
        with blaming(path, f"feature {number}"):
            properties = record.get("properties") or {}
            qupath_type = _qupath_type(record, properties)
            is_from_qupath |= qupath_type is not None
            scalars, colour = _read_properties(properties, is_from_qupath=qupath_type is not None)
            if qupath_type in QUPATH_FRAME_TYPES or scalars.get("classification") == QUPATH_FRAME_CLASS:
                continue
            geometry = record["geometry"]
            has_qupath_class = qupath_type is not None and scalars.get("classification")
            stroke = STROKE_TYPES.get(geometry["type"]) if geometry and has_qupath_class else None
            polygons = [[_stroke(geometry)]] if stroke else list(_polygons(geometry, left_out))
        if polygons:
            features.append(Feature(number, polygons, scalars, colour, stroke))
            if qupath_type in QUPATH_ANNOTATION_TYPES and not scalars.get("classification"):
                unclassified.append(len(features) - 1)

    bounds = np.array([feature.bounds for feature in features]).reshape(-1, 4)
    frames = {index for index in unclassified if _surrounds_another(index, features, bounds)}
    if frames:
        left_out["unclassified annotation around others"] += len(frames)
    kept = [index for index in range(len(features)) if index not in frames]
    features = [features[index] for index in kept]
    return Layer(name, features, bounds[kept], _declared_epsg(path, document), is_from_qupath)


def _surrounds_another(index: int, features: list[Feature], bounds: Array) -> bool:
    """In QuPath, one marks the area to work in with an annotation that has no class."""
    is_within = (bounds[:, :2] >= bounds[index, :2]).all(axis=1) & (bounds[:, 2:] <= bounds[index, 2:]).all(axis=1)
    is_within &= np.arange(len(bounds)) != index
    rings = [ring.astype(np.float32) for polygon in features[index].polygons for ring in polygon]
    for other in np.flatnonzero(is_within):
        corner = features[other].polygons[0][0][0].tolist()
        if sum(cv2.pointPolygonTest(ring, corner, measureDist=False) > 0 for ring in rings) % 2:
            return True
    return False


def _records(node: Any) -> Iterator[JsonObject]:
    """Every feature, with those that QuPath nests in their parents."""
    if isinstance(node, list):
        for child in node:
            yield from _records(child)
    elif node.get("type") == "FeatureCollection":
        yield from _records(node["features"])
    elif node.get("type") in AREA_TYPES:
        yield {"geometry": node}
    else:
        yield node
        yield from _records((node.get("properties") or {}).get("childObjects", []))


def _qupath_type(record: JsonObject, properties: JsonObject) -> str | None:
    """The kind of object, where QuPath 0.4, 0.3 and 0.2 keep it. None for another program's feature."""
    kind = properties.get("objectType") or properties.get("object_type")
    if kind in ("annotation", "detection", "cell", "tile", *QUPATH_FRAME_TYPES):
        return str(kind)
    old_id = str(record.get("id"))
    return old_id if QUPATH_OLD_ID.fullmatch(old_id) else None


def _read_properties(properties: JsonObject, *, is_from_qupath: bool) -> tuple[JsonObject, Colour | None]:
    scalars = {}
    if not is_from_qupath:
        scalars = {key: value for key, value in properties.items() if type(value) in (str, int, float)}
    classification = properties.get("classification")
    if not isinstance(classification, dict):
        if is_from_qupath and classification:
            scalars["classification"] = classification
        fill = str(properties.get("fill"))
        return scalars, unpack(int(fill.lstrip("#"), 16)) if HEX_COLOUR.fullmatch(fill) else None

    name = _classification_name(classification)
    scalars["classification"] = "ignore" if name == QUPATH_IGNORED_CLASS else name
    return scalars, _classification_colour(classification)


def _classification_colour(classification: JsonObject) -> Colour | None:
    """The colour that QuPath shows. It serves only pictures, so one that cannot be read is left out."""
    try:
        if "color" in classification:
            red, green, blue = bytes(int(level) for level in classification["color"][:3])
            return red, green, blue
        return unpack(int(classification["colorRGB"]) & 0xFFFFFF)  # a signed integer, with alpha in its top byte
    except KeyError, TypeError, ValueError, OverflowError:
        return None


def _classification_name(classification: JsonObject) -> str:
    """The name that QuPath shows, such as `Tumor: Positive`. Before 0.4, a derived class held its parent."""
    names = classification.get("names") or [classification.get("name")]
    if classification.get("parentClass"):
        names = [_classification_name(classification["parentClass"]), *names]
    return ": ".join(name for name in map(clean_label, names) if name)


def _polygons(geometry: JsonObject | None, left_out: Counter[str]) -> Iterator[list[Array]]:
    if geometry is None:
        return
    _require_first_slice(geometry)
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _polygons(part, left_out)
    elif kind in AREA_TYPES:
        parts = [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]
        for part in parts:
            rings = [_ring(positions) for positions in part if positions]
            if rings:
                yield rings
    else:
        left_out[kind] += 1


def _stroke(geometry: JsonObject) -> Array:
    _require_first_slice(geometry)
    return _ring([geometry["coordinates"]] if geometry["type"] == "Point" else geometry["coordinates"])


def _require_first_slice(geometry: JsonObject) -> None:
    plane = geometry.get("plane") or {}
    if plane.get("z") or plane.get("t"):
        raise ValueError("it lies on a later slice of a stack, and only single images can have GeoJSON labels")


def _ring(positions: list[list[float]]) -> Array:
    """A position may have an elevation after its x and y."""
    ring = np.array([position[:2] for position in positions], float)
    if ring.shape != (len(positions), 2) or not np.isfinite(ring).all():
        raise ValueError("its coordinates are not finite pairs of x and y")
    return ring


def _declared_epsg(path: Path, document: Any) -> int | None:
    """Only a code is taken from the file, since GDAL would open a path or an address that stood for a system."""
    if not isinstance(document, dict) or not document.get("crs"):
        return None
    with blaming(path, "the `crs`"):
        properties = document["crs"]["properties"]
        name = str(properties.get("name") or f"EPSG:{properties['code']}")
    if name.endswith("CRS84"):
        return LONGITUDE_LATITUDE_CODE
    found = EPSG_CODE.search(name)
    if found is None:
        raise FileError(path, f"is in the coordinate system '{name[:80]}'. Save it in one that has an EPSG code.")
    return int(found[1])
