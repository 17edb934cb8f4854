"""The peer's prediction on a GPU, used well: `gpu_peer.py WEIGHTS IMAGES OUT DEVICE` prints its steady images/s.

Worker processes decode, batches of bytes are uploaded from pinned memory, the network runs under mixed precision, the
argmax is taken on the device, and threads write the masks. All images must have one size.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import segmentation_models_pytorch as smp
import torch

CLASSES = 11
BATCH = 32
MULTIPLE = 16
WARM_UP_BATCHES = 4


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int):
        path = self.paths[index]
        return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), path.stem


def network() -> torch.nn.Module:
    return smp.DeepLabV3Plus("tu-mobilenetv2_100", encoder_weights=None, classes=CLASSES)


@torch.inference_mode()
def predict(weights: Path, source: Path, out: Path, device: str) -> float:
    out.mkdir()
    model = network()
    model.load_state_dict(torch.load(weights, weights_only=True))
    model.eval().to(device, memory_format=torch.channels_last)
    mean = torch.tensor([123.7, 116.3, 103.5], device=device)
    std = torch.tensor([58.4, 57.1, 57.4], device=device)
    half_of_cores = max(1, len(os.sched_getaffinity(0)) // 2)
    photos = Photos(source)
    batches = torch.utils.data.DataLoader(photos, BATCH, num_workers=half_of_cores, pin_memory=device == "cuda")

    started = time.perf_counter()
    with ThreadPoolExecutor(half_of_cores) as writers:
        for number, (images, stems) in enumerate(batches):
            if number == WARM_UP_BATCHES:
                started = time.perf_counter()
            height, width = images.shape[1:3]
            pixels = ((images.to(device, non_blocking=True) - mean) / std).permute(0, 3, 1, 2)
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                logits = model(torch.nn.functional.pad(pixels, (0, -width % MULTIPLE, 0, -height % MULTIPLE)))
            masks = logits[..., :height, :width].argmax(1).byte().cpu().numpy()
            for stem, mask in zip(stems, masks, strict=True):
                writers.submit(cv2.imwrite, str(out / f"{stem}.png"), mask)
    return (len(photos) - WARM_UP_BATCHES * BATCH) / (time.perf_counter() - started)


if __name__ == "__main__":
    print(f"{predict(*map(Path, sys.argv[1:4]), sys.argv[4]):.1f}")
