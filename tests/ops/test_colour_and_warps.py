import itertools

import numpy as np
import tensorflow as tf
from harness import normal
from op_cases import case, each_case, feature_map, integers, raw, ties

PICTURES = np.abs(normal(2, 4, 5, 3))
TRANSFORMS = np.float32([[1, 0, 0, 0, 1, 0, 0, 0]]) + normal(2, 8) * np.float32(
    [0.5, 0.5, 6, 0.5, 0.5, 6, 0.02, 0.02]
)
# A shift by half a pixel, and a transform whose depth is 0 in one column.
EDGES = np.float32([[1, 0, -1.5, 0, 1, 0.5, 0, 0], [1, 0, 0, 0, 1, 0, -0.5, 0]])


def adjusted(x):
    return [
        *(tf.image.adjust_hue(x, shift) for shift in (0.3, -0.8)),
        *(tf.image.adjust_saturation(x, factor) for factor in (0.4, 3.0)),
        tf.image.adjust_contrast(x, 1.7),
        tf.image.hsv_to_rgb(tf.sigmoid(x)),
        tf.image.rgb_to_hsv(x),
    ]


def warps(x, transforms):
    modes = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
    given = {"images": x, "transforms": transforms, "output_shape": [6, 7]}
    return [
        raw.ImageProjectiveTransformV2(**given, interpolation="BILINEAR"),
        *(
            raw.ImageProjectiveTransformV3(
                **given, fill_value=2.5, interpolation=method, fill_mode=mode
            )
            for method, mode in itertools.product(("BILINEAR", "NEAREST"), modes)
        ),
    ]


COLOUR_OPS = "AdjustHue AdjustSaturation AdjustContrastv2 HSVToRGB RGBToHSV"
WARP_OPS = "ImageProjectiveTransformV2 ImageProjectiveTransformV3"
test_colour = each_case(
    [
        case(COLOUR_OPS, adjusted, ties(3, 6, 5, 3), gradients=False),
        case(
            COLOUR_OPS,
            *(lambda x: adjusted(feature_map(x)[..., :3]), PICTURES),
            gradients=False,
            shows="dim=1)",
        ),
        case("RGBToHSV", tf.image.rgb_to_hsv, PICTURES),
    ]
)
test_warps = each_case(
    [
        case(WARP_OPS, warps, PICTURES, TRANSFORMS),
        case(WARP_OPS, warps, PICTURES, EDGES, gradients=False),
        case(
            WARP_OPS,
            lambda x: warps(x, EDGES[:1]),
            integers(2, 4, 5, 2, low=0, high=255, dtype="uint8"),
        ),
    ]
)
