"""Prediction speed of particular networks. Each is trained for a minute, so that its masks are of the usual kind."""

import sys
from argparse import Namespace
from pathlib import Path

import made_up
from common import INTARSIA, fresh, repeated, run, run_parts, show
from predicting import FILES, photos, predict
from trained import dataset, ours, peer, peer_command

# The source's steps on an image that needs no letterbox: eager PyTorch, softmax at full size, resize, argmax.
EAGER = """
import sys, time, cv2, numpy, torch, intarsia
from pathlib import Path
net, out = intarsia.create_model("deeplabv3plus", 11, head="dense").eval(), Path(sys.argv[2])
out.mkdir()
paths, started = sorted(Path(sys.argv[1]).iterdir()), time.perf_counter()
for path in paths:
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    with torch.no_grad():
        logits = net(torch.from_numpy(numpy.float32(image / 255).transpose(2, 0, 1).copy())[None])[0]
    scores = cv2.resize(logits.permute(1, 2, 0).softmax(-1).numpy(), image.shape[1::-1])
    cv2.imwrite(str(out / f"{path.stem}.png"), scores.argmax(-1).astype("uint8"))
print(len(paths) / (time.perf_counter() - started))
"""
PEERS_NETWORK = "--option head=separable --option rates=12,24,36 --set crop=352,480 --set batch=8 --set scale=1"


def training_speed(folder: Path) -> float:
    rows = [line.split(",") for line in (folder / "history.csv").read_text().split()[1:]]
    return 8 * (int(rows[-2][0]) - int(rows[0][0])) / (60 * (float(rows[-2][2]) - float(rows[0][2])))


def peers_network(options: Namespace) -> None:
    file, theirs = peer(options, "camvid", 1)
    show("training: the peer", f"{theirs:.1f} images/s")
    model, cost = ours(options, "camvid", 1, "separable", f"{PEERS_NETWORK} --set frozen_stride=0")
    speed = training_speed(model)
    show("training: ours, every layer", f"{speed:.1f} images/s, {speed / theirs:.2f}×, peak {cost['peak_mb']:.0f} MB")
    source = photos(options, FILES)
    theirs = run(*peer_command(options), "predict", file, source, fresh(options.work / "out")).seconds
    seconds = predict(options, model, source).seconds
    show("predicting in fp32", f"{FILES / seconds:.1f} images/s, {theirs / seconds:.2f}× the peer")


def dense(options: Namespace) -> None:
    camvid, model = dataset(options, "camvid"), ours(options, "camvid", 1, "dense", "--option head=dense")[0]
    squares = [made_up.enlarged(path, options.work / "512", (512, 512)) for path in sorted(camvid.glob("test/*"))[::8]]
    few, many = (repeated(squares, options.work / f"512-{count}", count) for count in (30, 300))
    eager = float(run(sys.executable, "-c", EAGER, few, fresh(options.work / "out")).stdout)
    run(
        *INTARSIA,
        "export",
        model,
        "--out",
        int8 := options.work / "dense.onnx",
        "--int8",
        "--data",
        camvid,
        "--overwrite",
    )
    speed = 300 / predict(options, int8, many).seconds
    show("dense DeepLabV3+ at 512×512, int8", f"{speed:.1f} images/s, {speed / eager:.2f}× eager PyTorch")


def cgpanet(options: Namespace) -> None:
    model = ours(options, "camvid", 1, "cgpanet", "--model cgpanet")[0]
    show("CGPANet at 480×360, fp32", f"{300 / predict(options, model, photos(options, 300)).seconds:.1f} images/s")


if __name__ == "__main__":
    run_parts(__doc__, peers_network, dense, cgpanet)
