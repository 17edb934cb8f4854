"""Other projects' checkpoints for tests, with random weights, and what those projects would predict with them."""

import functools

import cv2
import numpy as np
import torch
import torchvision
from helpers import scene
from PIL import Image
from torch.nn import functional

PHOTOS = [scene(seed, shape)[0] for seed, shape in enumerate([(75, 100), (131, 83)])]
IMAGENET = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def as_tensor(*images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def calibrated(module, images=None):
    """A module whose BatchNorm suits the test's scenes. Without that, random weights give one class everywhere."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    if images is None:
        images = IMAGENET(as_tensor(*(scene(seed, (64, 64))[0] for seed in range(4))))
    with torch.no_grad():
        module.train()(images)
    return module.eval()


@functools.cache
def torchvision_mobilenet():
    torch.manual_seed(0)
    build = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large
    return calibrated(build(weights_backbone=None, aux_loss=True))


def publish(folder, monkeypatch):
    """Put `torchvision_mobilenet` where torchvision keeps its download of the published weights."""
    monkeypatch.setenv("TORCH_HOME", str(folder))
    (folder / "hub/checkpoints").mkdir(parents=True)
    file = folder / "hub/checkpoints/deeplabv3_mobilenet_v3_large-fc3c493d.pth"
    torch.save(torchvision_mobilenet().state_dict(), file)
    return file


class Bubbliiiing:
    """bubbliiiing's DeepLabV3+, as plain functions of its state dict. A first run invents that, layer by layer."""

    def __init__(self, backbone, classes):
        self.backbone = getattr(self, backbone)
        self.classes = classes
        self.state = {}
        torch.manual_seed(0)
        self.logits(as_tensor(*(scene(seed, (64, 64))[0] for seed in range(4))), 16)

    def conv(self, name, x, width, size=1, stride=1, dilation=1, groups=1, bias=False):
        if f"{name}.weight" not in self.state:
            self.state[f"{name}.weight"] = torch.randn(width, x.shape[1] // groups, size, size) / 8
            self.state |= {f"{name}.bias": torch.randn(width)} if bias else {}
        weight, bias = self.state[f"{name}.weight"], self.state.get(f"{name}.bias")
        return functional.conv2d(x, weight, bias, stride, dilation * (size // 2), dilation, groups)

    def norm(self, name, x):
        names = [f"{name}.{part}" for part in ("running_mean", "running_var", "weight", "bias")]
        if names[0] not in self.state:
            gain, shift = 0.5 + torch.rand(x.shape[1]) / 2, torch.rand(x.shape[1])
            self.state |= zip(names, (x.mean((0, 2, 3)), x.var((0, 2, 3)) + 0.1, gain, shift), strict=True)
        return functional.batch_norm(x, *(self.state[name] for name in names))

    def pair(self, name, index, x, *arguments, **named):
        return self.norm(f"{name}.{index + 1}", self.conv(f"{name}.{index}", x, *arguments, **named))

    def mobilenet(self, x, output_stride):
        widths = [16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 96, 96, 96, 160, 160, 160, 320]
        strided = {8: (2, 4), 16: (2, 4, 7)}[output_stride]
        dilations = {8: [1] * 7 + [2] * 7 + [4] * 3, 16: [1] * 14 + [2] * 3}[output_stride]
        x = self.pair("backbone.features.0", 0, x, 32, 3, 2).clamp(0, 6)
        for number, (width, dilation) in enumerate(zip(widths, dilations, strict=True), start=1):
            name, first = f"backbone.features.{number}.conv", 0 if number == 1 else 3
            y = self.pair(name, 0, x, 6 * x.shape[1]).clamp(0, 6) if first else x
            y = self.pair(name, first, y, y.shape[1], 3, 1 + (number in strided), dilation, y.shape[1]).clamp(0, 6)
            y = self.pair(name, first + 3, y, width)
            x = x + y if x.shape == y.shape else y
            if number == 3:
                shallow = x
        return shallow, x

    def separable(self, name, x, width, stride, dilation, between=lambda x: x):
        x = self.conv(f"{name}.depthwise", x, x.shape[1], 3, stride, dilation, x.shape[1])
        return self.norm(f"{name}.bn2", self.conv(f"{name}.pointwise", between(self.norm(f"{name}.bn1", x)), width))

    def xception(self, x, output_stride):
        x = self.norm("backbone.bn1", self.conv("backbone.conv1", x, 32, 3, 2)).relu()
        x = self.norm("backbone.bn2", self.conv("backbone.conv2", x, 64, 3)).relu()
        for number, width in enumerate([128, 256] + [728] * 17 + [1024], start=1):
            name = f"backbone.block{number}"
            stride = 2 if number <= {8: 2, 16: 3}[output_stride] else 1
            dilation = 2 if output_stride == 8 and number > 3 else 1
            is_plain = x.shape[1] == width
            skip = x.relu() if is_plain else self.norm(f"{name}.skipbn", self.conv(f"{name}.skip", x, width, 1, stride))
            x = self.separable(f"{name}.sepconv1", x.relu(), min(width, 728), 1, dilation)
            x = self.separable(f"{name}.sepconv2", x.relu(), width, 1, dilation)
            if number == 2:
                shallow = x
            x = self.separable(f"{name}.sepconv3", x.relu(), width, stride, dilation) + skip
        for number, width in ((3, 1536), (4, 1536), (5, 2048)):
            x = self.separable(f"backbone.conv{number}", x, width, 1, dilation, torch.relu).relu()
        return shallow, x

    def logits(self, images, output_stride):
        enlarge = functools.partial(functional.interpolate, mode="bilinear", align_corners=True)
        shallow, deep = self.backbone(images, output_stride)
        branches = [self.pair("aspp.branch1", 0, deep, 256, bias=True)]
        for number, rate in ((2, 6), (3, 12), (4, 18)):
            branches.append(
                self.pair(f"aspp.branch{number}", 0, deep, 256, 3, 1, rate * 16 // output_stride, bias=True)
            )
        pooled = self.conv("aspp.branch5_conv", deep.mean((2, 3), keepdim=True), 256, bias=True)
        branches.append(self.norm("aspp.branch5_bn", pooled).expand_as(branches[0]))
        x = self.pair("aspp.conv_cat", 0, torch.cat(branches, 1).relu(), 256, bias=True).relu()
        shallow = self.pair("shortcut_conv", 0, shallow, 48, bias=True).relu()
        x = torch.cat([enlarge(x, shallow.shape[2:]), shallow], 1)
        for index in (0, 4):
            x = self.pair("cat_conv", index, x, 256, 3, bias=True).relu()
        return enlarge(self.head(x), images.shape[2:])

    def head(self, x):
        if "cls_conv.weight" not in self.state:  # confident logits, among which no class wins everywhere
            weight = torch.randn(self.classes, 256, 1, 1)
            self.state |= {"cls_conv.weight": weight, "cls_conv.bias": -functional.conv2d(x, weight).mean((0, 2, 3))}
        return self.conv("cls_conv", x, self.classes)

    def probabilities(self, image, box, output_stride=16):
        """(height, width, classes), by way of its letterbox of `box`, which is a width and a height."""
        picture = Image.fromarray(image)
        factor = min(box[0] / picture.width, box[1] / picture.height)
        width, height = int(picture.width * factor), int(picture.height * factor)
        left, top = (box[0] - width) // 2, (box[1] - height) // 2
        canvas = Image.new("RGB", box, (128, 128, 128))
        canvas.paste(picture.resize((width, height), Image.BICUBIC), (left, top))
        inside = self.logits(as_tensor(canvas), output_stride)[0, :, top : top + height, left : left + width]
        return cv2.resize(inside.softmax(0).permute(1, 2, 0).numpy(), picture.size)


@functools.cache
def bubbliiiing_mobilenet():
    return Bubbliiiing("mobilenet", classes=3)
