"""Sparse gradients, as TensorFlow has them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Lookups(torch.overrides.TorchFunctionMode):
    """Around a forward pass, notes the rows of the tables that it looks up.

    TensorFlow keeps a gradient for each lookup, and adds up the repeats only after clipping.
    """

    def __init__(self, tables: Sequence[Tensor], model: nn.Module) -> None:
        super().__init__()
        self.tables, self.model = tables, model
        self.noted: list[tuple[int, Tensor, Tensor]] = []

    def __enter__(self) -> Any:
        self.noted = []
        vars(self).pop("found", None)
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (F.embedding, Tensor.index_select) and result.requires_grad:
            table, ids = (args[1], args[0]) if func is F.embedding else args[::2]
            for i in (i for i, own in enumerate(self.tables) if own is table):
                result.register_hook(lambda g, i=i: self.noted.append((i, ids, g)))
        elif func is F.embedding_bag and result.requires_grad:
            # TensorFlow has added up a bag's repeats. A share of 0 marks padding.
            (ids, table), shares = args[:2], kwargs["per_sample_weights"]
            ids = ids.flatten() if shares is None else ids[shares != 0]
            for i in (i for i, own in enumerate(self.tables) if own is table):
                self.noted.append((i, ids, table.new_zeros(len(ids), table.shape[1])))
        return result

    @cached_property
    def found(self) -> dict[Tensor, tuple[Tensor, Tensor]]:
        """For each table, the indices of all processes' lookups and their gradients."""
        every = [self.noted]
        if isinstance(self.model, nn.parallel.DistributedDataParallel):
            every *= self.model.process_group.size()
            torch.distributed.all_gather_object(
                every, self.noted, self.model.process_group
            )
        found = {}
        for i, p in enumerate(self.tables):
            own = [each[1:] for noted in every for each in noted if each[0] == i]
            own = own or [(torch.zeros(0), p.detach()[:0])]
            ids = [each.flatten().to(p.device, torch.long) for each, _ in own]
            rows = [each.reshape(-1, *p.shape[1:]).to(p) for _, each in own]
            found[p] = torch.cat(ids), torch.cat(rows) / len(every)
        return found

    @property
    def rows(self) -> dict[Tensor, Tensor]:
        return {p: rows for p, (_, rows) in self.found.items()}

    def summed(self, p: Tensor, rows: Tensor) -> Tensor:
        return torch.zeros_like(p).index_add_(0, self.found[p][0], rows)

    def squares(self, p: Tensor) -> Tensor:
        return self.summed(p, self.rows[p].square())

    def used(self, p: Tensor) -> Tensor:
        """A mask of the rows that were looked up, which broadcasts against the table."""
        mask = torch.zeros(
            len(p), *[1] * (p.ndim - 1), dtype=torch.bool, device=p.device
        )
        return mask.index_fill_(0, self.found[p][0], True)

    def parts(self, p: Tensor) -> list[Tensor]:
        """A gradient as the lookups' rows, and what the table's other uses add."""
        if p.grad is None or p not in self.found:
            return [] if p.grad is None else [p.grad]
        return [p.grad - self.summed(p, self.rows[p]), self.rows[p]]

    def change(
        self, params: Iterable[Tensor], in_place: Callable[[Tensor], Any]
    ) -> None:
        for p in params:
            parts = [in_place(part) for part in self.parts(p)]
            if len(parts) == 2:
                p.grad = parts[0] + self.summed(p, parts[1])

    def clip_norm(self, params: Tensor | Sequence[Tensor], limit: float) -> None:
        listed = [params] if isinstance(params, Tensor) else params
        norm = nn.utils.get_total_norm([x for p in listed for x in self.parts(p)])
        self.change(listed, lambda grad: grad.mul_(limit / norm.clamp(min=limit)))

    @torch.no_grad()
    def step(self, optimizer: Any, tables: Sequence[Tensor] = ()) -> None:
        """Take the optimiser's step, and put back the rows that were not looked up."""
        state, initial = optimizer.state, getattr(optimizer, "initial_slots", {})
        held = {p for group in optimizer.param_groups for p in group["params"]}
        before = {
            p: (p.clone(), {name: slot.clone() for name, slot in state[p].items()})
            for p in held.intersection(tables or self.tables)
        }
        optimizer.step()
        for p, (old, slots) in before.items():
            used = self.used(p)
            p.copy_(p.where(used, old))
            for name, slot in state[p].items():
                if slot.shape == p.shape:
                    slot.copy_(slot.where(used, slots.get(name, initial.get(name, 0))))
