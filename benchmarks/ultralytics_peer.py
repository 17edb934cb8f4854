"""Ultralytics' YOLO26n-sem with random weights. `peers.py` runs this in an environment of its own.

ultralytics_peer.py HOME export              write its ONNX and OpenVINO exports into HOME
ultralytics_peer.py HOME MODEL IMAGES OUT    image files to mask files, and print the images/s after the first
"""

import os
import sys
import time
from pathlib import Path

CLASSES = 11
SIZE = (384, 480)  # the least multiple of its stride that holds CamVid's images


def export(home: Path) -> None:
    from ultralytics import YOLO
    from ultralytics.nn.tasks import SemanticSegmentationModel

    os.chdir(home)
    model = YOLO("yolo26n-sem.yaml")
    network = SemanticSegmentationModel("yolo26n-sem.yaml", nc=CLASSES, verbose=False)
    network.args, network.task = model.model.args, model.task
    model.model = network
    model.export(format="onnx", imgsz=SIZE, simplify=False)
    model.export(format="openvino", imgsz=SIZE)


def predict(exported: Path, images: Path, out: Path) -> None:
    import cv2
    from ultralytics import YOLO

    out.mkdir()
    finished = []
    for result in YOLO(exported, task="semantic").predict(images, imgsz=SIZE, stream=True, verbose=False, device="cpu"):
        cv2.imwrite(str(out / f"{Path(result.path).stem}.png"), result.semantic_mask.data.numpy())
        finished.append(time.perf_counter())
    print((len(finished) - 1) / (finished[-1] - finished[0]))


if __name__ == "__main__":
    home, *arguments = map(Path, sys.argv[1:])
    # No telemetry, no installing, and no settings file outside HOME.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(home))
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", MPLCONFIGDIR=str(home))
    if len(arguments) == 1:
        export(home)
    else:
        predict(*arguments)
