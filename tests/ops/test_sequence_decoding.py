import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, tf1
from op_cases import case, each_case, integers, raw

from tf2torch import Refusal

LABELS = np.int32([[0, 1, 2, -1], [1, 1, -1, -1], [3, -1, -1, -1], [2, 2, 2, 3]])
WITH_EMPTY = np.where(LABELS == 3, -1, LABELS)


def sparse(padded):
    indices = tf.where(padded >= 0)
    shape = tf.shape(padded, tf.int64)
    return tf.SparseTensor(indices, tf.gather_nd(padded, indices), shape)


def loss(**options):
    def build(logits, labels, lengths):
        return tf1.nn.ctc_loss(
            sparse(labels), logits, lengths, time_major=False, **options
        )

    return build


def greedy(logits, lengths):
    logits = tf.transpose(tf.stop_gradient(logits), [1, 0, 2])
    results = [tf.sparse.to_dense(tf.nn.ctc_greedy_decoder(logits, lengths)[0][0], 9)]
    for options in ({"merge_repeated": True}, {"blank_index": 1}):
        results += raw.CTCGreedyDecoder(
            inputs=logits, sequence_length=lengths, **options
        )
    return results


def beams(logits, lengths):
    logits = tf.transpose(tf.stop_gradient(logits), [1, 0, 2])
    return [
        raw.CTCBeamSearchDecoder(
            inputs=logits,
            sequence_length=lengths,
            beam_width=width,
            top_paths=paths,
            merge_repeated=merges,
        )
        for width, paths, merges in ((1, 1, True), (3, 3, False), (12, 2, True))
    ]


def distances(guesses, truths):
    pair = sparse(guesses), sparse(truths)
    return [tf.edit_distance(*pair, normalize) for normalize in (False, True)]


LOGITS = normal(4, 7, 5) * 2
test_ctc = each_case(
    [
        case("CTCLoss", loss(), LOGITS, LABELS, np.int32([7, 3, 2, 6]), traces=False),
        case("CTCLoss", loss(), LOGITS, LABELS, np.int32([3, 2, 1, 5]), traces=False),
        case(
            "CTCLoss",
            loss(preprocess_collapse_repeated=True),
            *(LOGITS, LABELS, np.int32([7, 2, 2, 4])),
            traces=False,
        ),
        case(
            "CTCLoss",
            loss(ignore_longer_outputs_than_inputs=True),
            *(LOGITS, LABELS, np.int32([2, 7, 2, 4])),
            traces=False,
        ),
        case(
            "CTCGreedyDecoder",
            *(greedy, LOGITS, np.int32([7, 0, 4, 1])),
            shows=">= 0, ",
            traces=False,
        ),
        case(
            "CTCBeamSearchDecoder",
            *(beams, normal(40, 12, 4), integers(40, low=2, high=13)),
            traces=False,
        ),
        case(
            "EditDistance",
            *(distances, WITH_EMPTY[[1, 2, 2, 0, 3]], WITH_EMPTY[[0, 2, 1, 2, 1]]),
            traces=False,
        ),
    ]
)


def test_a_loss_that_keeps_repeats_is_refused():
    with pytest.raises(Refusal, match="ctc_merge_repeated is not understood"):
        compare(loss(ctc_merge_repeated=False), LOGITS, LABELS, np.int32([7] * 4))
