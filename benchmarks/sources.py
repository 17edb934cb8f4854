"""The sources' comparisons on CamVid, scaled down to a CPU. Rows of one comparison get equal steps.

Nothing here is timed. Each row trains on one thread and is kept in the work folder, so several copies of this script
can share the rows, and a stopped one resumes.
"""

import json
import shutil
from pathlib import Path

from common import INTARSIA, parser, run, show

COMMON = "--set calibrate=false --set optimiser=adamw --set learning_rate=0.003"
EDGE = "--model deeplabv3plus-edge --backbone resnet18 --epochs 2 --option width=64 --set loss=focal --set crop=160"
SEGNET = "--no-pretrained --epochs 5 --option width=16 --set scale=0.5 --set crop=96 --set class_weights=none"
CGPANET = "--model cgpanet --epochs 5 --set scale=0.5 --set crop=176,240 --set batch=4 --set learning_rate=0.005"
CGPANET += " --set precision=fp32"


def edge(interpolation: bool, dual_branch: bool) -> str:
    return f"{EDGE} --option edge_interpolation={interpolation} --option dual_branch={dual_branch}".lower()


def segnet(model: str, depth: int, loss: str = "ce") -> str:
    return f"--model {model} {SEGNET} --option depth={depth} --set loss={loss} --set rare_share=0"


ROWS = {
    "edge: plain": edge(False, False),
    "edge: edge interpolation": edge(True, False),
    "edge: dual branch": edge(False, True),
    "edge: both": edge(True, True),
    "segnet: plain, 3 stages": segnet("segnet", 3),
    "segnet: residual, 3 stages": segnet("segnet-residual", 3),
    "segnet: plain, 5 stages": segnet("segnet", 5),
    "segnet: residual, 5 stages": segnet("segnet-residual", 5),
    "segnet: residual, 3 stages, balanced": segnet("segnet-residual", 3, "balanced-ce"),
    "cgpanet: whole": CGPANET,
    "cgpanet: no global guidance": f"{CGPANET} --option global_guidance=false",
    "cgpanet: dilations all 4": f"{CGPANET} --option dilations=4,4,4,4,4,4",
    "cgpanet: with a decoder": f"{CGPANET} --option decoder=true",
    "cgpanet: no channel attention": f"{CGPANET} --option channel_attention=false",
}
for name in ("edge: plain", "segnet: residual, 3 stages", "cgpanet: whole"):
    ROWS |= {f"{name}, seed {seed}": f"{ROWS[name]} --seed {seed}" for seed in (1, 2)}


def train_row(camvid: Path, folder: Path, arguments: str) -> None:
    claim = folder.with_suffix(".claimed")
    try:
        claim.mkdir(parents=True)
    except FileExistsError:
        return
    try:
        settings = f"--resume {COMMON} {arguments}".split()
        run(*INTARSIA, "train", camvid, "--out", folder, *settings, OMP_NUM_THREADS="1")
        scores = run(*INTARSIA, "evaluate", folder, camvid, "--split", "test", "--json").json()
        step, *_, validation = (folder / "history.csv").read_text().split()[-1].split(",")
        folder.with_suffix(".json").write_text(json.dumps([int(step), float(validation), scores["miou"]]))
    finally:
        shutil.rmtree(claim)


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    folders = {
        name: options.work / "sources" / "-".join(name.replace(":", "").replace(",", "").split()) for name in ROWS
    }
    for name, folder in folders.items():
        if not folder.with_suffix(".json").exists():
            train_row(options.shared / "data/camvid", folder, ROWS[name])
    for name, folder in sorted(folders.items()):
        if folder.with_suffix(".json").exists():
            steps, validation, test = json.loads(folder.with_suffix(".json").read_text())
            show(name, f"{steps} steps, val {100 * validation:.1f}, test {100 * test:.1f}")
