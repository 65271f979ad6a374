"""The names that evaluated code may use. Each computes a value, and does nothing else."""

_MATH = """
    abs acos acosh add add_n argmax argmin asin asinh atan atan2 atanh ceil cos cosh
    count_nonzero cumprod cumsum digamma divide equal erf erfc exp expm1 floor floordiv
    floormod greater greater_equal imag is_finite is_inf is_nan less less_equal lgamma log
    log1p log_sigmoid logical_and logical_not logical_or logical_xor maximum minimum mod
    multiply negative not_equal pow real reciprocal reduce_all reduce_any reduce_logsumexp
    reduce_max reduce_mean reduce_min reduce_prod reduce_sum rint round rsqrt scalar_mul
    sigmoid sign sin sinh sqrt square squared_difference subtract tan tanh truediv conj angle
    segment_sum segment_mean segment_max unsorted_segment_sum unsorted_segment_max"""
_ACTIVATIONS = "elu gelu relu selu sigmoid softmax softplus softsign swish tanh"
_DTYPES = """
    bool int8 int16 int32 int64 uint8 uint16 float16 float32 float64 complex64 complex128"""

# By the path of each namespace.
FUNCTIONS = {
    "tensorflow": f"""{_MATH}
        argsort batch_gather batch_to_space batch_to_space_nd boolean_mask broadcast_to cast
        clip_by_norm clip_by_value complex concat cond constant convert_to_tensor
        depth_to_space diag div einsum ensure_shape expand_dims extract_image_patches eye fft
        fft2d fill gather gather_nd identity ifft ifft2d linspace map_fn matmul
        matrix_band_part matrix_diag matrix_diag_part matrix_inverse matrix_transpose meshgrid
        multinomial norm one_hot ones ones_like pad random_normal random_uniform range rank
        repeat reshape reverse reverse_sequence roll scatter_nd sequence_mask shape size slice
        sort space_to_batch space_to_batch_nd space_to_depth split squeeze stack stop_gradient
        strided_slice tensordot tile to_double to_float to_int32 to_int64 trace transpose
        truncated_normal unstack where zeros zeros_like TensorShape""",
    "tensorflow.math": f"""{_MATH}
        divide_no_nan l2_normalize log_softmax multiply_no_nan reduce_euclidean_norm
        reduce_std reduce_variance softmax softplus softsign top_k xlogy""",
    "tensorflow.nn": f"""{_ACTIVATIONS}
        avg_pool avg_pool1d avg_pool2d batch_normalization bias_add conv1d conv2d
        conv2d_transpose conv3d crelu ctc_loss depth_to_space depthwise_conv2d dropout
        embedding_lookup l2_loss l2_normalize leaky_relu local_response_normalization
        log_softmax lrn max_pool max_pool1d max_pool2d max_pool_with_argmax moments relu6
        sigmoid_cross_entropy_with_logits silu softmax_cross_entropy_with_logits
        space_to_depth sparse_softmax_cross_entropy_with_logits top_k""",
    "tensorflow.image": """
        adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation
        central_crop convert_image_dtype crop_and_resize crop_to_bounding_box extract_patches
        flip_left_right flip_up_down grayscale_to_rgb hsv_to_rgb image_gradients
        pad_to_bounding_box per_image_standardization resize resize_area resize_bicubic
        resize_bilinear resize_image_with_crop_or_pad resize_images resize_nearest_neighbor
        resize_with_crop_or_pad resize_with_pad rgb_to_grayscale rgb_to_hsv rgb_to_yiq
        rgb_to_yuv rot90 sobel_edges transpose yiq_to_rgb yuv_to_rgb""",
    "tensorflow.linalg": """
        band_part cholesky cross det diag diag_part einsum eye inv l2_normalize matmul
        matrix_transpose matvec norm normalize set_diag solve tensordot trace""",
    "tensorflow.signal": """
        fft fft2d fftshift frame hamming_window hann_window ifft ifft2d inverse_stft irfft
        linear_to_mel_weight_matrix mfccs_from_log_mel_spectrograms overlap_and_add rfft stft""",
    "tensorflow.spectral": "fft fft2d ifft ifft2d irfft rfft",
    "tensorflow.random": "categorical normal truncated_normal uniform",
    "tensorflow.dtypes": "cast complex",
    "keras.backend": """
        abs all any arange argmax argmin batch_dot batch_flatten bias_add binary_crossentropy
        cast cast_to_floatx categorical_crossentropy clip concatenate constant conv1d conv2d
        cos ctc_batch_cost cumprod cumsum depthwise_conv2d dot dropout dtype elu epsilon equal
        exp expand_dims flatten floatx gather greater greater_equal hard_sigmoid identity
        image_data_format in_test_phase in_train_phase int_shape l2_normalize less less_equal
        log logsumexp map_fn max maximum mean min minimum ndim not_equal one_hot ones_like
        permute_dimensions pool2d pool3d pow prod random_binomial random_normal random_uniform
        relu repeat repeat_elements reshape resize_images resize_volumes reverse round shape
        sigmoid sign sin softmax softplus softsign sparse_categorical_crossentropy
        spatial_2d_padding spatial_3d_padding sqrt square squeeze stack std stop_gradient sum
        switch tanh temporal_padding tile transpose truncated_normal var zeros_like""",
    "keras.activations": f"{_ACTIVATIONS} exponential hard_sigmoid linear mish",
    "keras.ops": f"""{_ACTIVATIONS}
        abs absolute add all amax amin any arange arccos arcsin arctan arctan2 argmax argmin
        argsort average average_pool broadcast_to cast ceil clip concatenate cond conv
        convert_to_tensor cos cosh cumprod cumsum diag diagonal divide divide_no_nan dot einsum
        equal erf exp expand_dims expm1 eye flip floor floor_divide full full_like greater
        greater_equal hard_sigmoid hard_silu hard_swish hstack isfinite isinf isnan leaky_relu
        less less_equal linspace log log10 log1p log2 log_sigmoid log_softmax logical_and
        logical_not logical_or logsumexp matmul max max_pool maximum mean min minimum mod
        moments moveaxis multiply ndim negative norm normalize not_equal one_hot ones ones_like
        outer pad power prod ravel reciprocal relu6 repeat reshape roll round rsqrt shape sign
        silu sin sinh size slice sort split sqrt square squeeze stack std stop_gradient
        subtract sum swapaxes take take_along_axis tan tensordot tile top_k trace transpose
        tril triu true_divide unstack var vstack where zeros zeros_like""",
    "keras.ops.image": "extract_patches resize rgb_to_grayscale",
    "numpy": """
        abs arange array asarray ceil clip concatenate cos cumsum exp expand_dims eye floor
        full linspace log log10 log2 max maximum mean min minimum ones power prod reshape round
        sin sqrt square squeeze stack sum tanh transpose tril triu zeros""",
    "math": """
        acos asin atan atan2 ceil cos degrees erf exp fabs floor log log10 log1p log2 pow
        radians sin sqrt tan tanh""",
}
CONSTANTS = {
    "tensorflow": f"{_DTYPES} bfloat16 half double newaxis",
    "tensorflow.dtypes": _DTYPES,
    "tensorflow.image.ResizeMethod": "AREA BICUBIC BILINEAR NEAREST_NEIGHBOR",
    "numpy": f"{_DTYPES} e inf nan newaxis pi",
    "math": "e inf nan pi tau",
}
# These may be given functions, which are then evaluated too.
TAKE_FUNCTIONS = {"cond", "map_fn", "switch", "in_train_phase", "in_test_phase"}
# These keep their name in TensorFlow 2, and give other results for the same arguments.
CHANGED_IN_VERSION_2 = {"nn.dropout", "image.resize"}
# What authors call the libraries.
USUAL_NAMES = {
    **dict.fromkeys(("tf", "tensorflow", "ktf"), "tensorflow"),
    **dict.fromkeys(
        ("K", "k", "KB", "kb", "backend", "keras_backend"), "keras.backend"
    ),
    **dict.fromkeys(("np", "numpy"), "numpy"),
    "keras": "keras",
    "ops": "keras.ops",
    "activations": "keras.activations",
    "math": "math",
}
# Other paths to the same namespaces.
ALIASES = {
    "tf_keras": "keras",
    "tensorflow.keras": "keras",
    "tensorflow.python.keras": "keras",
    "keras.backend.tensorflow_backend": "keras.backend",
    "keras.backend.tf": "tensorflow",
    "keras.ops.nn": "keras.ops",
    "keras.ops.numpy": "keras.ops",
}
