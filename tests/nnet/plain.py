"""The oracle: ECAPA-TDNN as it is usually written, channel-first with Conv1d."""

import torch
from torch import nn


class Unit(nn.Module):
    def __init__(self, inputs, outputs, kernel, bias):
        super().__init__()
        self.conv, self.bn = nn.Conv1d(inputs, outputs, kernel, padding="same", bias=bias), nn.BatchNorm1d(outputs)

    def forward(self, x):
        return self.bn(self.conv(x).relu())


class Res2(nn.Module):
    def __init__(self, width, dilation, bias):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(width, width, 3, 1, dilation, dilation, bias=bias) for _ in range(7))
        self.bns = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(7))

    def forward(self, x):
        parts = list(x.chunk(8, 1))
        for i in range(7):
            parts[i] = self.bns[i](self.convs[i](parts[i] + parts[i - 1] if i else parts[i]).relu())
        return torch.cat(parts, 1)


class Gate(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(channels, width), nn.Linear(width, channels)

    def forward(self, x):
        return x * self.linear2(self.linear1(x.mean(2)).relu()).sigmoid()[:, :, None]


class Attention(nn.Module):
    def __init__(self, channels, context):
        super().__init__()
        self.context = context
        self.linear1, self.linear2 = nn.Conv1d(channels * (3 if context else 1), 128, 1), nn.Conv1d(128, channels, 1)

    def forward(self, x):
        seen = x
        if self.context:
            deviation = x.var(2, correction=0, keepdim=True).clamp(min=1e-9).sqrt()
            seen = torch.cat([x, x.mean(2, keepdim=True).expand_as(x), deviation.expand_as(x)], 1)
        alpha = self.linear2(self.linear1(seen).tanh()).softmax(2)
        mean = (alpha * x).sum(2)
        return torch.cat([mean, ((alpha * x**2).sum(2) - mean**2).clamp(min=1e-9).sqrt()], 1)


class PlainEcapa(nn.Module):
    """Takes [batch, dim, time]. With `paper`, the paper's form."""

    def __init__(self, dim, channels, paper=False):
        super().__init__()
        width = 1536 if paper else 3 * channels
        self.layer1 = Unit(dim, channels, 5, paper)
        for dilation in (2, 3, 4):
            ends = [Unit(channels, channels, 1, paper) for _ in range(2)]
            gate = Gate(channels, 128 if paper else channels // 4)
            self.add_module(
                f"layer{dilation}", nn.Sequential(ends[0], Res2(channels // 8, dilation, paper), ends[1], gate)
            )
        self.conv, self.bn_conv = nn.Conv1d(3 * channels, width, 1), nn.BatchNorm1d(width)
        self.stats, self.bn_stats = Attention(width, paper), nn.BatchNorm1d(2 * width)
        self.fc2 = nn.ModuleDict(
            {"affine": nn.Conv1d(2 * width, 192, 1), "batchnorm": nn.BatchNorm1d(192, 1e-5, 0.5, False)}
        )

    def forward(self, x):
        h1 = self.layer1(x)
        h2 = self.layer2(h1) + h1
        h3 = self.layer3(u := h1 + h2) + u
        h4 = self.layer4(u := h1 + h2 + h3) + u
        pooled = self.bn_stats(self.stats(self.bn_conv(self.conv(torch.cat([h2, h3, h4], 1)).relu())))
        return self.fc2.batchnorm(self.fc2.affine(pooled[:, :, None]))[:, :, 0]


class Basic(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        change = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.shortcut = nn.Sequential(*change)

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.shortcut(x)).relu_()


class PlainResNet34(nn.Module):
    """Takes [batch, dim, time]."""

    def __init__(self, dim, channels=32):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels)
        for stage, count in enumerate((3, 4, 6, 3)):
            width = channels << stage
            first = Basic(width // 2, width, 2) if stage else Basic(width, width, 1)
            self.add_module(
                f"layer{stage + 1}", nn.Sequential(first, *(Basic(width, width, 1) for _ in range(1, count)))
            )
        pooled = 2 * width * -(-dim // 8)
        self.fc2 = nn.ModuleDict(
            {"affine": nn.Conv1d(pooled, 256, 1), "batchnorm": nn.BatchNorm1d(256, 1e-5, 0.5, False)}
        )

    def forward(self, x):
        x = self.bn1(self.conv1(x[:, None])).relu_()
        x = self.layer4(self.layer3(self.layer2(self.layer1(x)))).flatten(1, 2)
        variance, mean = torch.var_mean(x, 2, correction=0)
        pooled = torch.cat([mean, variance.clamp(min=1e-10).sqrt()], 1)
        return self.fc2.batchnorm(self.fc2.affine(pooled[:, :, None]))[:, :, 0]
