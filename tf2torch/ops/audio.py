"""The spectrogram and the cepstrum that keyword spotters begin with."""

from __future__ import annotations

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import maximum
from tf2torch.ops.calls import calling
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank


@lifts("AudioSpectrogram", attrs="window_size stride magnitude_squared")
def lift_spectrogram(tf: TfOp) -> list[Value]:
    audio = with_rank(tf.inputs[0], 2)
    window, stride = tf.attrs["window_size"], tf.attrs["stride"]
    if window < 2 or stride < 1:
        raise Unsupported(f"its window is {window} and its stride {stride}")
    samples, channels = audio.dims
    frames = maximum((samples - window) // stride + 1, 0)
    bins = 2 ** (window - 1).bit_length() // 2 + 1
    return calling(
        "audio_spectrogram",
        [audio],
        Type(audio.dtype, (channels, frames, bins)),
        window=window,
        stride=stride,
        squared=tf.attrs["magnitude_squared"],
    )


@lifts(
    "Mfcc",
    attrs="upper_frequency_limit lower_frequency_limit "
    "filterbank_channel_count dct_coefficient_count",
)
def lift_mfcc(tf: TfOp) -> list[Value]:
    power, rate = with_rank(tf.inputs[0], 3), with_rank(tf.inputs[1], 0)
    count = tf.attrs["dct_coefficient_count"]
    return calling(
        "mfcc",
        [power, rate],
        Type(power.dtype, (*power.dims[:2], count)),
        low=short_float(tf.attrs["lower_frequency_limit"]),
        high=short_float(tf.attrs["upper_frequency_limit"]),
        bands=tf.attrs["filterbank_channel_count"],
        count=count,
    )
