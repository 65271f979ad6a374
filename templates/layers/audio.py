"""TensorFlow's audio features, which it computes in float64."""

import math

import torch
from torch import Tensor


def audio_spectrogram(
    audio: Tensor, window: int, stride: int, squared: bool = False
) -> Tensor:
    """[samples, channels] to [channels, frames, bins], under a periodic Hann window."""
    size = 1  # the next power of 2
    while size < window:
        size *= 2
    if len(audio) < window:
        return audio.new_zeros(audio.shape[1], 0, size // 2 + 1)
    hann = torch.hann_window(window, dtype=torch.float64, device=audio.device)
    spectrum = torch.fft.rfft(audio.T.unfold(1, window, stride) * hann, size)
    magnitude: Tensor = spectrum.abs()
    return (magnitude.square() if squared else magnitude).to(audio.dtype)


def mel_filters(
    bins: Tensor, bin_width: Tensor, low: float, high: float, bands: int
) -> Tensor:
    """[bins, bands] triangles, evenly spaced on the mel scale from `low` to `high` Hz."""
    knee = 700  # in Hz, where that scale turns from linear to logarithmic
    first, last = math.log1p(low / knee), math.log1p(high / knee)
    places = ((bins * bin_width / knee).log1p() - first) / (last - first) * (bands + 1)
    peaks = torch.arange(1, bands + 1, dtype=bins.dtype, device=bins.device)
    triangles = (1 - (places[:, None] - peaks).abs()).clamp(min=0)
    # TensorFlow begins one bin past the nearest to `low`, so as to leave out 0 Hz.
    start, stop = (1.5 + low / bin_width).floor(), (high / bin_width).floor()
    return torch.where(((bins >= start) & (bins <= stop))[:, None], triangles, 0)


def cosine_transform(x: Tensor, count: int) -> Tensor:
    """The first `count` coefficients of the last axis' DCT-II."""
    size = x.shape[-1]
    places = torch.arange(size, dtype=x.dtype, device=x.device)
    cosines = (math.pi / size * (places[:, None] + 0.5) * places[:count]).cos()
    return x @ cosines * math.sqrt(2 / size)


def mfcc(
    power: Tensor, sample_rate: Tensor, low: float, high: float, bands: int, count: int
) -> Tensor:
    """The first `count` cepstral coefficients of `bands` mel bands from `low` to `high` Hz."""
    bins = torch.arange(power.shape[-1], dtype=torch.float64, device=power.device)
    filters = mel_filters(bins, sample_rate.double() / 2 / bins[-1], low, high, bands)
    energies = power.double().sqrt() @ filters
    return cosine_transform(energies.clamp(min=1e-12).log(), count).to(power.dtype)
