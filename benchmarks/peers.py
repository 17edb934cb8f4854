"""The commands with which the peers make masks. Each takes a folder of images, and a folder for the masks."""

import sys
import sysconfig
import venv
from argparse import Namespace
from pathlib import Path

from common import HERE, fresh, run, show
from trained import peer_command

ULTRALYTICS = "ultralytics==8.4.277"
ULTRALYTICS_NEEDS = ("matplotlib", "requests")  # beside what intarsia's own environment has


def smp_command(options: Namespace) -> tuple:
    """segmentation_models.pytorch's DeepLabV3+ on ONNX Runtime, exported as the yardstick does it."""
    file = options.work / "smp-random.onnx"
    if not file.exists():
        import torch
        from gpu_peer import network

        torch.onnx.export(network().eval(), (torch.zeros(1, 3, 368, 480),), file, external_data=False, verbose=False)
    return *peer_command(options), "predict", file


def ultralytics_command(options: Namespace, trial_images: Path) -> tuple:
    """YOLO26n-sem, through whichever of its CPU exports is the fastest on a few images."""
    home = (options.work / "ultralytics").resolve()
    program = (_ultralytics_python(home), HERE / "ultralytics_peer.py", home)
    exports = {"OpenVINO": home / "yolo26n-sem_openvino_model", "ONNX Runtime": home / "yolo26n-sem.onnx"}
    if not all(path.exists() for path in exports.values()):
        run(*program, "export")
    speeds = {}
    for name, path in exports.items():
        speeds[name] = float(run(*program, path, trial_images, fresh(options.work / "out")).stdout.split()[-1])
    show("Ultralytics' exports, once started", ", ".join(f"{name} {speeds[name]:.1f} images/s" for name in speeds))
    return *program, exports[max(speeds, key=speeds.get)]


def _ultralytics_python(home: Path) -> Path:
    """Ultralytics is under the AGPL, so it has an environment of its own. That borrows our torch and our engines."""
    environment = home / "environment"
    python = environment / "bin/python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    if not (packages / "ultralytics").exists():
        venv.create(environment, symlinks=True)
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        install = (sys.executable, "-m", "pip", "--python", python, "install")
        run(*install, *ULTRALYTICS_NEEDS)
        run(*install, "--no-deps", ULTRALYTICS)
    return python
