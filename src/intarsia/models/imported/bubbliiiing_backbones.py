"""The two backbones of bubbliiiing's DeepLabV3+. Their layers have the names that its checkpoints use.

Each gives its features at 1/4 and at the output stride, and has their `widths`.
"""

from torch import Tensor, nn

# Each stage's expansion, width, number of blocks and stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
MOBILENET_SHALLOW_BLOCKS = 4  # they end at 1/4
XCEPTION_BLOCKS = 20


def _depthwise(width: int, stride: int, dilation: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, 3, stride, padding=dilation, dilation=dilation, groups=width, bias=False)


def _with_relu6(conv: nn.Conv2d) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU6(inplace=True)]


class MobileNetV2(nn.Module):
    """MobileNetV2 without its last, widening convolution.

    Args:
        channels: The number of channels in the input images.
        output_stride: Beyond this stride, stages are dilated in place of being strided.
    """

    widths = (24, 320)

    def __init__(self, channels: int, output_stride: int) -> None:
        super().__init__()
        width = 32
        stem = nn.Conv2d(channels, width, 3, stride=2, padding=1, bias=False)
        self.features = nn.Sequential(nn.Sequential(*_with_relu6(stem)))
        depth = 2  # the stride so far, if nothing were dilated
        for expansion, out_width, blocks, first_stride in MOBILENET_STAGES:
            for stride in [first_stride] + [1] * (blocks - 1):
                dilation = max(1, depth // output_stride)
                depth *= stride
                kept_stride = stride if depth <= output_stride else 1
                self.features.append(_InvertedResidual(width, out_width, expansion, kept_stride, dilation))
                width = out_width

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The shallow features and the deep ones."""
        features = shallow = images
        for count, block in enumerate(self.features, start=1):
            features = block(features)
            if count == MOBILENET_SHALLOW_BLOCKS:
                shallow = features
        return shallow, features


class _InvertedResidual(nn.Module):
    def __init__(self, in_width: int, out_width: int, expansion: int, stride: int, dilation: int) -> None:
        super().__init__()
        hidden = in_width * expansion
        expand = _with_relu6(nn.Conv2d(in_width, hidden, 1, bias=False)) if expansion > 1 else []
        project = [nn.Conv2d(hidden, out_width, 1, bias=False), nn.BatchNorm2d(out_width)]
        self.conv = nn.Sequential(*expand, *_with_relu6(_depthwise(hidden, stride, dilation)), *project)
        self.is_residual = in_width == out_width

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv(features) if self.is_residual else self.conv(features)


class Xception(nn.Module):
    """The aligned Xception of the DeepLabV3+ paper.

    Args:
        channels: The number of channels in the input images.
        output_stride: With 8, the third block is not strided and the later ones are dilated.
    """

    widths = (256, 2048)

    def __init__(self, channels: int, output_stride: int) -> None:
        super().__init__()
        dilation = 16 // output_stride
        self.conv1 = nn.Conv2d(channels, 32, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(32)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(64)
        self.block1 = _XceptionBlock(64, 128, 128, stride=2)
        self.block2 = _XceptionBlock(128, 256, 256, stride=2)
        self.block3 = _XceptionBlock(256, 728, 728, stride=output_stride // 8)
        for number in range(4, XCEPTION_BLOCKS):
            self.add_module(f"block{number}", _XceptionBlock(728, 728, 728, dilation=dilation))
        self.block20 = _XceptionBlock(728, 728, 1024, dilation=dilation)
        self.conv3 = _Separable(1024, 1536, dilation=dilation, relu_first=False)
        self.conv4 = _Separable(1536, 1536, dilation=dilation, relu_first=False)
        self.conv5 = _Separable(1536, 2048, dilation=dilation, relu_first=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The shallow features and the deep ones."""
        features = self.bn1(self.conv1(images)).relu()
        features = self.bn2(self.conv2(features)).relu()
        _, features = self.block1(features)
        shallow, features = self.block2(features)
        for number in range(3, XCEPTION_BLOCKS + 1):
            _, features = self.get_submodule(f"block{number}")(features)
        return shallow, self.conv5(self.conv4(self.conv3(features)))


class _XceptionBlock(nn.Module):
    """Three separable convolutions and a shortcut. It gives the second convolution's output, and then its own."""

    def __init__(self, in_width: int, first_width: int, out_width: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.has_projection = in_width != out_width
        if self.has_projection:
            self.skip = nn.Conv2d(in_width, out_width, 1, stride, bias=False)
            self.skipbn = nn.BatchNorm2d(out_width)
        self.sepconv1 = _Separable(in_width, first_width, dilation=dilation)
        self.sepconv2 = _Separable(first_width, out_width, dilation=dilation)
        self.sepconv3 = _Separable(out_width, out_width, stride, dilation)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        # The original's first ReLU works in place, so its weights were trained with a ReLU on a plain shortcut too.
        shortcut = self.skipbn(self.skip(features)) if self.has_projection else features.relu()
        middle = self.sepconv2(self.sepconv1(features))
        return middle, self.sepconv3(middle) + shortcut


class _Separable(nn.Module):
    """A depthwise and a pointwise convolution, with one ReLU before them or else one after each."""

    def __init__(
        self, in_width: int, out_width: int, stride: int = 1, dilation: int = 1, relu_first: bool = True
    ) -> None:
        super().__init__()
        self.depthwise = _depthwise(in_width, stride, dilation)
        self.bn1 = nn.BatchNorm2d(in_width)
        self.pointwise = nn.Conv2d(in_width, out_width, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_width)
        self.relu_first = relu_first

    def forward(self, features: Tensor) -> Tensor:
        if self.relu_first:
            return self.bn2(self.pointwise(self.bn1(self.depthwise(features.relu()))))
        features = self.bn1(self.depthwise(features)).relu()
        return self.bn2(self.pointwise(features)).relu()
