"""ASV-Subtools' networks written plainly, on [1, channel, time], for the settings that have no reference output.

Each draws its weights as it first needs them, under the original's names, so one call also makes a checkpoint.
"""

import math

import torch
import torch.nn.functional as F


class Plain:
    def __init__(self, scaled=True):
        self.weights, self.scaled, self.random = {}, scaled, torch.Generator().manual_seed(0)

    def draw(self, name, *shape, centre=0.0):
        spread = (3 / math.prod(shape[1:])) ** 0.5 if len(shape) > 1 else 0.25
        self.weights[name] = centre + spread * (2 * torch.rand(shape, generator=self.random) - 1)
        return self.weights[name].double()

    def norm(self, name, x, scaled=None):
        size = x.shape[1]
        mean, variance = self.draw(f"{name}.running_mean", size), self.draw(f"{name}.running_var", size, centre=1)
        if not (self.scaled if scaled is None else scaled):
            return F.batch_norm(x, mean, variance)
        return F.batch_norm(
            x, mean, variance, self.draw(f"{name}.weight", size, centre=1), self.draw(f"{name}.bias", size)
        )

    def layer_norm(self, name, x):
        size = x.shape[1]
        return F.layer_norm(
            x.mT, [size], self.draw(f"{name}.weight", size, centre=1), self.draw(f"{name}.bias", size)
        ).mT

    def affine(self, name, x, outputs, offsets=(0,), groups=1, bias=True):
        span = range(offsets[0], offsets[-1] + 1)
        weight = self.draw(f"{name}.weight", outputs, x.shape[1] // groups, len(span))
        weight = weight * torch.tensor([offset in offsets for offset in span])
        bias = self.draw(f"{name}.bias", outputs) if bias else None
        return F.conv1d(F.pad(x, (-offsets[0], offsets[-1])), weight, bias, groups=groups)

    def unit(self, name, x, outputs, offsets=(0,), scaled=None):
        return self.norm(f"{name}.batchnorm", self.affine(f"{name}.affine", x, outputs, offsets).relu(), scaled)

    def conv(self, name, x, outputs, kernel, stride=1, dilation=1, bias=False, padded=True):
        weight = self.draw(f"{name}.weight", outputs, x.shape[1], kernel, kernel)
        bias = self.draw(f"{name}.bias", outputs) if bias else None
        return F.conv2d(x, weight, bias, stride, kernel // 2 * dilation * padded, dilation)

    def gated(self, name, x, ratio):
        hidden = self.affine(f"{name}.fc_1", x.flatten(2).mean(2, keepdim=True), x.shape[1] // ratio).relu()
        return x * self.affine(f"{name}.fc_2", hidden, x.shape[1]).sigmoid().view(1, -1, *[1] * (x.ndim - 2))

    def last(self, x, size):
        """Statistics pooling, and fc2 with the blueprints' defaults."""
        x = x.flatten(1, -2)
        return self.unit("fc2", moments(x, 0 * x, 1e-10), size, scaled=True)


def moments(x, logits, floor):
    shares = logits.softmax(-1)
    mean = (shares * x).sum(-1)
    deviation = ((shares * x**2).sum(-1) - mean**2).clamp(min=floor).sqrt()
    return torch.cat([mean.flatten(1), deviation.flatten(1)], 1)[..., None]


def resnet(net, x, planes, layers, bottleneck=False, norm_first=True, ratio=None):
    x = net.norm("resnet.bn1", net.conv("resnet.conv1", x[:, None], planes[0], 3)).relu()
    for stage, (width, count) in enumerate(zip(planes, layers, strict=True)):
        for number in range(count):
            name, stride, y = f"resnet.layer{stage + 1}.{number}", 2 if stage and not number else 1, x
            convs = (
                [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                if bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            for at, sizes in enumerate(convs, 1):
                if norm_first:
                    y = net.conv(f"{name}.conv{at}", net.norm(f"{name}.bn{at}", y).relu(), *sizes)
                else:
                    y = net.norm(f"{name}.bn{at}", net.conv(f"{name}.conv{at}", y.relu(), *sizes))
            y = net.gated(f"{name}.se", y, ratio) if ratio else y
            if stride > 1 or x.shape[1] != y.shape[1]:
                x = net.norm(f"{name}.downsample.1", net.conv(f"{name}.downsample.0", x, y.shape[1], 1, stride))
            x = x + y if norm_first else (x + y).relu()
    return net.last(x, planes[3])


def repvgg(net, x, widths, strides, second=None, folded_kernel=None, gated=False):
    """With one block in each stage."""
    x = x[:, None]
    for stage, (width, stride) in enumerate(zip(widths, strides, strict=True)):
        name = f"repvgg.stage{stage}" + ".0" * bool(stage)
        if folded_kernel:
            y = net.conv(f"{name}.rbr_reparam", x, width, folded_kernel, stride, bias=True)
        else:
            y = net.norm(f"{name}.rbr_identity", x) if stride == 1 and width == x.shape[1] else 0
            for branch, kernel, dilation in (("rbr_dense", 3, 1), second):
                y = y + net.norm(
                    f"{name}.{branch}.bn", net.conv(f"{name}.{branch}.conv", x, width, kernel, stride, dilation)
                )
        x = net.gated(f"{name}.se", y.relu(), 4) if gated else y.relu()
    return net.last(x, 256)


def tdnn(net, x, nodes, pool, gated=False, skip=False, phones=False, near_affine=False):
    x = first = net.unit("tdnn1", x, 512, (-2, -1, 0, 1, 2))
    for number in (1, 2, 3):
        x = net.unit(f"tdnn{number}", x, 512, (-number, 0, number)) if number > 1 else x
        x = net.gated(f"se{number}", x, 4) if gated else x
    if phones:
        net.affine("loss_phone.affine", net.unit("phonetic_tdnn5", x, 512), 40)
    x = net.unit("tdnn5", net.unit("tdnn4", x, 512) + skip * first, nodes)
    x = net.unit("tdnn6", pool(net, x), 512)
    if near_affine:
        net.norm("tdnn7.batchnorm", x)
        return net.affine("tdnn7.affine", x, 512)
    return net.unit("tdnn7", x, 512)


def statistics(net, x):
    return moments(x, 0 * x, 1e-10)


def one_layer_attention(net, x):
    return moments(x, net.affine("stats.attention.last_affine", x, 1, (-2, 0, 1)), 1e-10)


def heated_heads(net, x):
    """Three heads of two layers on all channels, with learned temperatures."""
    hidden = net.affine("stats.attention.first_affine", x, 3 * 64).relu()
    logits = net.affine("stats.attention.last_affine", hidden, 3, groups=3)[:, :, None]
    return moments(x[:, None], logits / (1 + net.draw("stats.attention.t", 1, 3, 1, 1) ** 2), 1e-10)


def xi_mean(net, x):
    hidden = net.unit("stats.lin1_relu_bn", x, 64, scaled=True)
    precisions = F.softplus(net.affine("stats.lin2", hidden, x.shape[1])) ** 2
    mean, prior = net.draw("stats.prior_mean", 1, x.shape[1]), net.draw("stats.prior_logprec", 1, x.shape[1]).exp()
    return (((precisions * x).sum(2) + prior * mean) / (precisions.sum(2) + prior))[..., None]


def conformer(net, x, convs, positions):
    """One layer of 8 channels and 2 heads, with a plain softmax."""
    x = x.mT[:, None]
    for at, (kernel, stride) in enumerate(convs):
        x = net.conv(f"transformer.embed.conv.{2 * at}", x, 8, kernel, stride, bias=True, padded=False).relu()
    x = net.affine("transformer.embed.out.0", x.mT.flatten(1, 2), 8)
    if positions:
        angles = torch.arange(x.shape[2]) / 10000 ** (torch.arange(8)[:, None] // 2 / 4)
        x = x * 8**0.5 + torch.where(torch.arange(8)[:, None] % 2 == 0, angles.sin(), angles.cos())
    name = "transformer.encoders.0"

    def feed_forward(kind, x):
        hidden = net.affine(f"{name}.feed_forward{kind}.w_1", net.layer_norm(f"{name}.norm_ff{kind}", x), 12)
        return x + net.affine(f"{name}.feed_forward{kind}.w_2", F.silu(hidden), 8) / 2

    x = feed_forward("_macaron", x)
    y = net.layer_norm(f"{name}.norm_mha", x)
    query, key, value = (net.affine(f"{name}.self_attn.linear_{part}", y, 8).view(2, 4, -1) for part in "qkv")
    x = x + net.affine(f"{name}.self_attn.linear_out", (value @ (key.mT @ query / 2).softmax(1)).view(1, 8, -1), 8)
    y = F.glu(net.affine(f"{name}.conv_module.pointwise_conv1", net.layer_norm(f"{name}.norm_conv", x), 16), 1)
    y = net.affine(f"{name}.conv_module.depthwise_conv", y, 8, (-1, 0, 1), groups=8)
    x = x + net.affine(f"{name}.conv_module.pointwise_conv2", F.silu(net.layer_norm(f"{name}.conv_module.norm", y)), 8)
    x = net.layer_norm("transformer.after_norm", net.layer_norm(f"{name}.norm_final", feed_forward("", x)))
    x = net.layer_norm("transform_out.batchnorm", F.silu(net.affine("transform_out.affine", x, 10)))
    seen = torch.cat([x, moments(x, 0 * x, 1e-5).expand(-1, -1, x.shape[2])], 1)
    hidden = net.layer_norm("stats.attention.2", net.affine("stats.attention.0", seen, 128).relu()).tanh()
    x = net.layer_norm("stats.norm_stats", moments(x, net.affine("stats.attention.4", hidden, 10), 1e-5))
    return net.layer_norm("fc2.batchnorm", net.affine("fc2.affine", x, 256).relu())
