import numpy as np
import pytest
from harness import compare, normal
from op_cases import raw


@pytest.mark.covers("AudioSpectrogram")
@pytest.mark.parametrize(("window", "stride"), [(16, 4), (30, 7), (5, 9)])
def test_spectrogram(window, stride):
    def build(x):
        options = {"input": x, "window_size": window, "stride": stride}
        return [
            raw.AudioSpectrogram(**options, magnitude_squared=s) for s in (False, True)
        ]

    more = [[normal(window, 2)], [normal(window - 1, 2)]]
    compare(build, normal(61, 2), shapes=[(None, 2)], more=more, gradients=False)


@pytest.mark.covers("Mfcc")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dct_coefficient_count": 40, "lower_frequency_limit": 125.0},
        {"filterbank_channel_count": 90, "upper_frequency_limit": 3800.0},
    ],
)
def test_mfcc_at_any_sample_rate(options):
    def build(x, rate):
        power = raw.AudioSpectrogram(
            input=x, window_size=240, stride=80, magnitude_squared=True
        )
        return raw.Mfcc(spectrogram=power, sample_rate=rate, **options)

    tone = np.sin(np.arange(600, dtype="float32") / 5)[:, None]
    more = [[tone, np.int32(8000)], [tone * 0, np.int32(44100)]]
    compare(build, normal(600, 1), np.int32(16000), more=more, gradients=False)
