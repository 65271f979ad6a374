"""Cross-entropy against labels that need not sum to 1."""

import torch.nn.functional as F
from torch import Tensor


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """F.cross_entropy, with the gradient `softmax - labels` whatever the labels sum to."""
    scale = logits.logsumexp(dim=1)
    shortfall = 1 - labels.detach().sum(dim=1)
    loss = F.cross_entropy(logits, labels, reduction="none")
    return loss + shortfall * (scale - scale.detach())
