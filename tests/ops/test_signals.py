import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal
from op_cases import case, each_case

X, Y = normal(2, 4, 5, 6), normal(2, 4, 5, 6, seed=1)


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def on_complex(function):
    return lambda x, y: function(tf.complex(x, y))


def transforms(*names):
    return on_complex(lambda z: [parts(getattr(tf.signal, name)(z)) for name in names])


def real_transforms(x):
    spectra = [tf.signal.rfft(x, [n]) for n in (6, 9)]
    return [
        parts(z) for z in (*spectra, tf.signal.rfft2d(x), tf.signal.rfft2d(x, [7, 8]))
    ]


def inverse_real_transforms(z):
    return tf.signal.irfft(z), tf.signal.irfft(z, [11]), tf.signal.irfft2d(z)


test_signals = each_case(
    [
        case(
            "Complex ComplexAbs Real Imag Angle Conj",
            on_complex(
                lambda z: [
                    abs(z),
                    tf.math.angle(z),
                    parts(tf.math.conj(z) * z / (z + 3)),
                ]
            ),
            X,
            Y,
        ),
        case(
            "FFT IFFT FFT2D IFFT2D FFT3D IFFT3D",
            transforms("fft", "ifft", "fft2d", "ifft2d", "fft3d", "ifft3d"),
            X,
            Y,
        ),
        case("RFFT", lambda x: abs(tf.signal.rfft(x, [5])), X, gradients=False),
        case(
            "ConjugateTranspose",
            on_complex(lambda z: parts(tf.linalg.adjoint(z))),
            X,
            Y,
        ),
        case("RFFT RFFT2D", real_transforms, X),
        case("IRFFT IRFFT2D", on_complex(inverse_real_transforms), X, Y),
        case(
            "IRFFT",
            on_complex(lambda z: [tf.signal.irfft(z, [n]) for n in (6, 16)]),
            X,
            Y,
            gradients=False,
        ),
        case(
            "RFFT3D IRFFT3D",
            lambda x: tf.signal.irfft3d(tf.signal.rfft3d(x) ** 2),
            X,
            gradients=False,
        ),
        case(
            "RFFT",
            tf.signal.rfft,
            X.astype("float64"),
            gradients=False,
            shows="rfft(in0)",
        ),
    ]
)


@pytest.mark.parametrize("length", [None, 203])
@pytest.mark.parametrize(("width", "step"), [(16, 8), (25, 10), (7, 3), (4, 6)])
def test_frames_are_unfolded(length, width, step):
    def build(x):
        return abs(tf.signal.stft(x, width, step)), tf.signal.frame(
            x, width, step, axis=1
        )

    more = [[normal(1, length or 64)]]
    source = compare(build, normal(2, 203), shapes=[(None, length)], more=more).source
    assert f"in0.unfold(1, {width}, {step})" in source
    assert "index_select" not in source


def test_padded_frames_of_an_inner_axis_and_their_sum():
    def build(x):
        frames = tf.signal.frame(x, 6, 4, pad_end=True, axis=1)
        return frames, tf.signal.overlap_and_add(frames[..., 0], 4)

    compare(build, normal(2, 21, 3), shapes=[(None, None, 3)], more=[[normal(1, 8, 3)]])


def test_windows_that_leave_out_the_end_are_gathered():
    def build(x):
        return tf.gather(x, np.arange(3)[:, None] * 2 + np.arange(4), axis=1)

    assert "unfold" not in compare(build, normal(2, 12)).source
