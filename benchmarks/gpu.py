"""Training and predicting on CUDA beside the peer, both under mixed precision, in under 8 minutes.

The peer's script is for CPUs, so its network, augmentation and losses are put on the GPU here as its users would.
Both train that network on the same crops and batch.
"""

import random
import sys
import time
from argparse import Namespace
from pathlib import Path

import cv2
import segmentation_models_pytorch as smp
import torch
from common import fresh, run_parts, show
from gpu_predicting import predicting
from trained import PEERS_NETWORK, training_speed

import intarsia

SECONDS, WARM_UP = 60, 20


class Crops(torch.utils.data.IterableDataset):
    def __init__(self, peer, camvid: Path) -> None:
        self.augment, self.normalise = peer.augment, peer.normalise
        paths = sorted((camvid / "train").iterdir())
        self.pairs = [(peer.read_rgb(p), cv2.imread(str(camvid / f"trainannot/{p.stem}.png"), 0)) for p in paths]

    def __iter__(self):
        while True:
            image, mask = self.augment(*random.choice(self.pairs))
            yield self.normalise(image[None])[0], mask


def train_peer(peer, camvid: Path, device: str) -> tuple[torch.nn.Module, float]:
    model = smp.DeepLabV3Plus("tu-mobilenetv2_100", encoder_weights=None, classes=peer.CLASSES)
    model.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), peer.RATE, fused=True)
    dice = smp.losses.DiceLoss("multiclass", ignore_index=peer.VOID)
    batches = torch.utils.data.DataLoader(Crops(peer, camvid), peer.BATCH, num_workers=8, pin_memory=True)
    for step, (images, masks) in enumerate(batches, -WARM_UP):
        if step <= 0:
            started = time.perf_counter()
        elif time.perf_counter() - started > SECONDS:
            break
        target = masks.to(device, non_blocking=True).long()
        with torch.autocast(device, torch.bfloat16):
            logits = model(images.to(device, non_blocking=True, memory_format=torch.channels_last)).float()
        loss = torch.nn.functional.cross_entropy(logits, target, ignore_index=peer.VOID)
        optimiser.zero_grad()
        (loss + dice(logits.contiguous(), target)).backward()
        optimiser.step()
    loss.item()  # waits for the device
    return model.eval(), step * peer.BATCH / (time.perf_counter() - started)


def training(options: Namespace, device: str = "cuda") -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device.")
    sys.path.insert(0, str(options.shared / "yardstick"))
    import peer

    camvid = options.shared / "data/camvid"
    _, theirs = train_peer(peer, camvid, device)
    folder, settings = fresh(options.work / "gpu-run"), {"recipe": PEERS_NETWORK, "pretrained": False}
    intarsia.train(camvid, out=folder, minutes=2 * SECONDS / 60, device=device, **settings)
    speed = training_speed(folder)
    show("training", f"{speed:.0f} images/s, the peer {theirs:.0f}: {speed / theirs:.2f}×")


if __name__ == "__main__":
    run_parts(__doc__, training, predicting)
