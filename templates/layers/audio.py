"""TensorFlow's audio features, which it computes in float64."""

import math

import torch
from torch import Tensor


def audio_spectrogram(
    audio: Tensor, window: int, stride: int, squared: bool = False
) -> Tensor:
    """[samples, channels] to [channels, frames, bins], under a periodic Hann window."""
    size = 1
    while size < window:
        size *= 2
    if len(audio) < window:
        return audio.new_zeros(audio.shape[1], 0, size // 2 + 1)
    hann = torch.hann_window(window, dtype=torch.float64, device=audio.device)
    spectrum = torch.fft.rfft(audio.T.unfold(1, window, stride) * hann, size)
    magnitude: Tensor = spectrum.abs()
    return (magnitude.square() if squared else magnitude).to(audio.dtype)


def mfcc(
    power: Tensor, sample_rate: Tensor, low: float, high: float, bands: int, count: int
) -> Tensor:
    """The first `count` cepstral coefficients of `bands` mel bands from `low` to `high` Hz."""
    bins = torch.arange(power.shape[-1], dtype=torch.float64, device=power.device)
    width = sample_rate.double() / 2 / bins[-1]
    is_used = (bins >= (1.5 + low / width).floor()) & (bins <= (high / width).floor())
    first, last = math.log1p(low / 700), math.log1p(high / 700)
    places = ((bins * width / 700).log1p() - first) / (last - first) * (bands + 1)
    band = torch.arange(bands, dtype=torch.float64, device=power.device)
    triangles = (1 - (places[:, None] - 1 - band).abs()).clamp(min=0)
    energies = power.double().sqrt() @ torch.where(is_used[:, None], triangles, 0)
    cosines = (math.pi / bands * (band[:, None] + 0.5) * band[:count]).cos()
    cepstrum = energies.clamp(min=1e-12).log() @ cosines * math.sqrt(2 / bands)
    return cepstrum.to(power.dtype)
