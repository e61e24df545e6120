"""LoCoNet and its front end as their description gives them, on a checkpoint's own tensors: the tests' oracle."""

import numpy as np
import torch
import torch.nn.functional as F


def mels(samples, frames, fps=25):
    window, hop = round(400 * 25 / fps), round(160 * 25 / fps)
    size = 2 ** int(np.ceil(np.log2(window)))
    pieces = np.lib.stride_tricks.sliding_window_view(samples.astype(float), window)[::hop]
    spectra = np.abs(np.fft.rfft(pieces * (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window) / window)), size))
    places, edges = np.log(1 + np.linspace(0, 8000, size // 2 + 1) / 700), np.log(1 + np.array([125, 7500]) / 700)
    corners = np.linspace(*edges, 66)
    filters = np.stack([np.interp(places, corners[at : at + 3], [0, 1, 0]) for at in range(64)], 1)
    return np.resize(np.log(spectra @ filters + 0.01), (4 * frames, 64))


def scores(weights, audio, faces):
    """The chance of speaking [speakers, frames], from audio [4 * frames, 64] and faces [speakers, frames, 112, 112]."""
    w = {name.removeprefix("model.module.").removeprefix("model."): value for name, value in weights.items()}
    speakers, frames = faces.shape[:2]
    a = _audio(w, torch.tensor(audio).float())[:frames].expand(speakers, -1, -1)
    v = _video(w, torch.tensor(faces).float())
    x = torch.cat([_layer(w, "crossA2V", a, v), _layer(w, "crossV2A", v, a)], 2)
    for at in range(0, 2 * sum(name.endswith("conv2d.bias") for name in w), 2):
        y = F.conv2d(x.permute(2, 0, 1), *_pair(w, f"convAV.{at}.conv2d"), padding=(0, 3))
        y = F.layer_norm(y.view(256, speakers, frames).permute(1, 2, 0), [256], *_pair(w, f"convAV.{at}.ln"))
        y = F.gelu(F.conv2d(y.permute(2, 0, 1), *_pair(w, f"convAV.{at}.conv2d_1x1")))
        x = x + F.conv2d(y, *_pair(w, f"convAV.{at}.conv2d_1x1_2")).permute(1, 2, 0)
        x = _layer(w, f"convAV.{at + 1}", x, x)
    return F.linear(x, *_pair(w, "lossAV.FC")).softmax(2)[..., 1].numpy()


def _pair(w, name):
    return w[f"{name}.weight"], w.get(f"{name}.bias")


def _norm(w, name, x, eps=1e-3):
    return F.batch_norm(x, w[f"{name}.running_mean"], w[f"{name}.running_var"], *_pair(w, name), eps=eps)


def _audio(w, audio):
    x = F.pad(audio, (0, 0, 0, 8 - len(audio) % 8))[None]
    for at in (0, 3, 6, 8, 11, 13):
        x = F.conv2d(x, *_pair(w, f"audioEncoder.features.{at}"), padding=1).relu()
        if at in (0, 3, 8):
            unpooled, x = x, F.max_pool2d(x, 2)
    x = torch.cat([unpooled, F.conv_transpose2d(x, *_pair(w, "audioEncoder.deconv"), stride=2)])
    return F.conv2d(F.conv2d(x, *_pair(w, "audioEncoder.conv1")), *_pair(w, "audioEncoder.conv2")).mean(2).T


def _video(w, faces):
    x = (faces.flatten(0, 1)[None, None] / 255 - 0.4161) / 0.1688
    x = F.conv3d(x, w["visualFrontend.frontend3D.0.weight"], stride=(1, 2, 2), padding=(2, 3, 3))
    x = F.max_pool2d(_norm(w, "visualFrontend.frontend3D.1", x).relu()[0].transpose(0, 1), 3, 2, 1)
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        own = f"visualFrontend.resnet.layer{stage}."
        y = x if stride == 1 else F.conv2d(x, w[own + "downsample.weight"], stride=stride)
        for half, step in (("a", stride), ("b", 1)):
            x = _norm(w, f"{own}bn1{half}", F.conv2d(x, w[f"{own}conv1{half}.weight"], stride=step, padding=1)).relu()
            y = y + F.conv2d(x, w[f"{own}conv2{half}.weight"], padding=1)
            x = _norm(w, f"{own}outbn{half}", y).relu()
    x = x.mean((2, 3)).view(*faces.shape[:2], 512).transpose(1, 2)
    for own in (f"visualTCN.net.{at}.net." for at in range(5)):
        y = F.conv1d(_norm(w, own + "1", x.relu(), 1e-5), w[own + "2.weight"], padding=1, groups=512)
        y = F.group_norm(F.prelu(y, w[own + "3.weight"]), 1, eps=1e-8) * w[own + "4.gamma"] + w[own + "4.beta"]
        x = x + F.conv1d(y, w[own + "5.weight"])
    x = _norm(w, "visualConv1D.net.1", F.conv1d(x, *_pair(w, "visualConv1D.net.0"), padding=2), 1e-5).relu()
    return F.conv1d(x, *_pair(w, "visualConv1D.net.3")).transpose(1, 2)


def _layer(w, name, x, queries):
    width, own = x.shape[2], f"{name}.self_attn."
    attention = torch.nn.MultiheadAttention(width, 8, batch_first=True).requires_grad_(False)
    attention.load_state_dict({key.removeprefix(own): value for key, value in w.items() if key.startswith(own)})
    y = F.layer_norm(x + attention(queries, x, x)[0], [width], *_pair(w, f"{name}.norm1"))
    y = y + F.linear(F.linear(y, *_pair(w, f"{name}.linear1")).relu(), *_pair(w, f"{name}.linear2"))
    return F.layer_norm(y, [width], *_pair(w, f"{name}.norm2"))
