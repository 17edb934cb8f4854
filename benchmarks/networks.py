"""Every named network's accuracy and speed, and the speed of the peer's network and of the published DeepLabV3+."""

import sys
from argparse import Namespace

import synthetic
from common import INTARSIA, fresh, repeated, run, run_parts, show
from predicting import FILES, photos, predict
from trained import PEERS_NETWORK, dataset, ours, peer, peer_command, quarter_of_camvid, training_speed, yardstick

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
PEERS_PARAMETERS = 2_714_203
NETWORKS = {
    "ours": "",
    "unet": "--model unet",
    "dinov2": "--model dinov2",
    "cgpanet": "--model cgpanet",
    "deeplabv3": "--model deeplabv3",
    "edge": "--model deeplabv3plus-edge --backbone resnet50",
    "segnet-residual": "--model segnet-residual",
    "segnet": "--model segnet --no-pretrained",
}


def peers_network(options: Namespace) -> None:
    file, theirs = peer(options, "camvid", minutes=1)
    show("training: the peer", f"{theirs:.1f} images/s")
    for precision in ("fp32", None):
        label = f"peers-network-{precision or 'fitted'}"
        model, cost = ours(
            options, "camvid", 1, label, f"--recipe {PEERS_NETWORK}" + " --set precision=fp32" * bool(precision)
        )
        speed = training_speed(model)
        figures = f"{speed:.1f} images/s, {speed / theirs:.2f}×, peak {cost['peak_mb']:.0f} MB"
        show(f"training: ours, every layer, {precision or 'the fitted precision'}", figures)
    assert run(*INTARSIA, "info", model, "--json").json()["parameters"] == PEERS_PARAMETERS
    source = photos(options, FILES)
    theirs = run(*peer_command(options), "predict", file, source, fresh(options.work / "out")).seconds
    for engine in ("onnxruntime", "openvino"):
        seconds = predict(options, model, source, "mask", "--engine", engine).seconds
        show(f"predicting in fp32 on {engine}", f"{FILES / seconds:.1f} images/s, {theirs / seconds:.2f}× the peer")


def dense(options: Namespace) -> None:
    camvid, model = dataset(options, "camvid"), ours(options, "camvid", 1, "dense", "--option head=dense")[0]
    squares = [
        synthetic.enlarged(path, options.work / "512", (512, 512)) for path in sorted(camvid.glob("test/*"))[::8]
    ]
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


def table(options: Namespace) -> None:
    """Five minutes of training each. Every fourth test image is scored, since the largest take seconds for one."""
    subset = quarter_of_camvid(options)
    count = len(list((subset / "test").iterdir()))

    for label, settings in NETWORKS.items():
        model, cost = ours(options, "camvid", 5, label, settings)
        seconds = predict(options, model, subset / "test").seconds
        miou, _ = yardstick(options, options.work / "out/masks", "camvid", subset)
        steps = (model / "history.csv").read_text().splitlines()[-1].partition(",")[0]
        training = f"{steps} steps in {cost['seconds']:.0f} s and {cost['peak_mb']:.0f} MB"
        show(settings or "the default", f"mIoU {miou}, {count / seconds:.1f} images/s, {training}")


if __name__ == "__main__":
    run_parts(__doc__, table, peers_network, dense)
