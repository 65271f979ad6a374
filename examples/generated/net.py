"""PyTorch port of model.ckpt.meta (TensorFlow 2.22.1).

    model = Net()
    model.load_state_dict(torch.load("net.pt"))

Inputs
    image   float32  [N, 1, H, W]  image:0
Outputs
    logits  float32  [N, 3, H, W]  logits:0

H and W must each be a multiple of 4.
The `training` placeholder is model.train() and model.eval().
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@torch.fx.wrap
def pad_same(
    x: Tensor, window: list[int], stride: list[int], value: float = 0.0
) -> Tensor:
    """TensorFlow's SAME padding: an odd row or column goes after the image."""
    pads: list[int] = []
    for size, reach, step in zip(x.shape[2:], window, stride):
        total = max(reach - 1 - (size - 1) % step, 0)
        pads = [total // 2, total - total // 2] + pads
    return F.pad(x, pads, value=value)


class Conv2dSame(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        x = pad_same(x, window, list(self.stride))
        return F.conv2d(
            x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class ConvTranspose2dSame(nn.ConvTranspose2d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        options = self.stride, self.padding, self.output_padding, self.groups
        y = F.conv_transpose2d(x, self.weight, self.bias, *options, self.dilation)  # type: ignore[arg-type]
        return y[..., : x.shape[2] * self.stride[0], : x.shape[3] * self.stride[1]]


class ConvBnRelu(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        if stride == 1:
            self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        else:
            self.conv = Conv2dSame(
                in_channels, out_channels, 3, stride=stride, bias=False
            )
        self.bn = nn.BatchNorm2d(out_channels, eps=0.001)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn(self.conv(x)), inplace=True)


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvBnRelu(1, 8)
        self.down1 = ConvBnRelu(8, 16, stride=2)
        self.down2 = ConvBnRelu(16, 32, stride=2)
        self.up1 = ConvTranspose2dSame(32, 16, 3, stride=2, bias=False)
        self.merge1 = ConvBnRelu(32, 16)
        self.up2 = ConvTranspose2dSame(16, 8, 3, stride=2, bias=False)
        self.merge2 = ConvBnRelu(16, 8)
        self.head = nn.Conv2d(8, 3, 1)
        self.reset_parameters()

    def forward(self, image: Tensor) -> Tensor:
        skip = self.stem(image)
        x = self.down1(skip)
        y = self.down2(x)
        x = torch.cat([self.up1(y), x], dim=1)
        x = self.merge1(x)
        x = torch.cat([self.up2(x), skip], dim=1)
        x = self.merge2(x)
        return self.head(x)

    def reset_parameters(self) -> None:
        for p in self.parameters():
            if p.ndim > 1:
                nn.init.xavier_uniform_(p)
        nn.init.zeros_(self.get_parameter("head.bias"))
