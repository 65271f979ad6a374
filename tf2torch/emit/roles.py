"""What a value is, as its later use tells: a query, a mask, boxes, or a named result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tf2torch.emit.box_roles import box_roles
from tf2torch.ir.graph import Node, Value
from tf2torch.modules.blocks import is_pointwise
from tf2torch.modules.steps import Step
from tf2torch.ops.calls import FunctionCall
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Select
from tf2torch.ops.creation import Expand, Fill, Tile
from tf2torch.ops.detection import CropAndResize, Suppression
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.gathering import Embedding, Gather, Masked
from tf2torch.ops.joining import Concat, Split
from tf2torch.ops.linear import Einsum, MatMul
from tf2torch.ops.lists import Reading
from tf2torch.ops.padding import PadOrClip
from tf2torch.ops.recurrent import Cell, Recurrent
from tf2torch.ops.reductions import Softmax
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.resizing import Resize
from tf2torch.ops.sampling import NoiseLike
from tf2torch.ops.slicing import Slice
from tf2torch.ops.values import FromNumbers, Item
from tf2torch.patterns.moments import behind

Hints = dict[Value, str]
# After these a value is still the same thing.
REARRANGING = Reshape | Transpose | Cast | Expand | Tile | Dropout
# After these it is some of the same things.
SELECTING = Gather | Masked | Element | PadOrClip
# After these ops a value of this role still has it.
_KEPT_BY = {("boxes", "Unstack"), ("boxes", "clamp"), ("widths", "clamp")}
_KEPT_BY |= {("scores", "TopK")}
FARTHEST_SOFTMAX = 5  # steps between attention's product and its softmax


def roles_by_use(steps: list[Step], results: Mapping[Value, str]) -> Hints:
    """`results` are the names of the module's outputs, which count least."""
    roles = _Roles(steps)
    for step in steps:
        roles.name_operands(step)
    for _ in range(2):  # boxes that are clipped lead back to those that are decoded
        for value, name in box_roles(steps, roles.found).items():
            roles.name(value, name)
    for value, name in results.items():
        roles.name_result(value, name)
    return roles.found


class _Roles:
    def __init__(self, steps: list[Step]) -> None:
        self.producers = {value: step for step in steps for value in step.results}
        self.found: Hints = {}

    def name_operands(self, step: Step) -> None:
        if isinstance(step.op, Suppression):
            self.name(step.operands[0], "boxes")
            self.name(step.operands[1], "scores")
        elif isinstance(step.op, CropAndResize):
            self.name(step.operands[1], "boxes")
            self.name(step.operands[2], "image_ids")
        elif step.op and step.op.input_names:
            for value, role in zip(step.operands, step.op.input_names):
                if role:
                    self.name(value, role)
        elif isinstance(step.op, Item) and step.node:
            self.name_numbers(step.node)
        elif isinstance(step.op, Softmax):
            self.name_attention(step)
        elif is_pointwise(step.op, "cos") and step.operands:
            if any(user.op.is_a("sin") for user in step.operands[0].users):
                self.name(step.operands[0], "angles")
        elif isinstance(step.op, NoiseLike) and step.operands[0].is_a("exp"):
            self.name(step.operands[0], "std")
        elif isinstance(step.op, Embedding) and step.operands[0].made_by(Fill):
            self.name(step.operands[0], "start_ids")
        elif isinstance(step.op, Cell | Recurrent) and step.node:
            self.name_states(step.op, step.node)

    def name(self, last: Value, role: str) -> None:
        """Name a value, and the earlier forms of it."""
        pending = [last]
        while pending:
            if (value := pending.pop()) not in self.found:
                is_one = value.shape == () and not value.made_by(Element)
                is_count = is_one and role.startswith(("counts", "num_"))
                own = "found" if is_count else role
                self.found[value] = f"all_{role}" if value.kind == "list" else own
                pending += self._earlier_forms(value, role)
                if role == "scores" and value.is_a("Softmax", "sigmoid"):
                    self.name(value.node.inputs[0], "logits")

    def name_result(self, value: Value, field: str) -> None:
        """Until they are returned, a detector's `detection_boxes` are just boxes."""
        role = field.rpartition("_")[2]
        if role in ("boxes", "scores", "classes") and value not in self.found:
            self.name(value, role)
            self.found[value] = field
        self.name(value, field)

    def _earlier_forms(self, value: Value, role: str) -> Iterator[Value]:
        step = self.producers.get(value)
        if step is None or step.node is None or not (inputs := step.node.inputs):
            return
        op = step.op
        is_turned = isinstance(op, FunctionCall) and op.function == "apply_rotary"
        is_doubled = isinstance(op, Concat) and len(set(inputs)) == 1
        is_kept = isinstance(op, REARRANGING | SELECTING | Reading)
        is_kept |= (role, op and op.kind) in _KEPT_BY and not (
            role == "scores" and value.index
        )
        if isinstance(op, Slice):
            if role == "scores":  # a test and a pick may each have their own copy
                yield from (u.output for u in inputs[0].users if u.op == op)
            is_cut = op.dropped_axes() or value.dims[-1:] != inputs[0].dims[-1:]
            is_free = any(not isinstance(n, int) for n in value.dims[-1:])
            yield from inputs[: is_free or not is_cut or role == "scores"]
        elif is_kept or is_turned or is_doubled:
            yield inputs[0]
        elif isinstance(op, LoopEnd) and value.kind == "list":
            is_collected = value.index >= len(inputs[0].node.outputs)
            yield from [inputs[value.index + 1]] * is_collected
        elif isinstance(op, Select | Concat):
            parts = [x for x in inputs if not x.made_by(Fill)]
            # Pieces of a fixed size, such as a box's corners, are other things.
            sizes = (
                x.dims[op.axis] for x in parts if isinstance(op, Concat) and x.shape
            )
            yield from parts * (not any(isinstance(size, int) for size in sizes))
        elif role == "boxes" and is_pointwise(op, "div"):
            yield from inputs[: bool(inputs[1].made_by(FromNumbers))]
        elif role.endswith(("mask", "classes")) and is_pointwise(
            op, "add", "mul", "sub"
        ):
            others = [x for x in inputs if x.shape != () and not x.made_by(LoopStart)]
            yield from others * (len(others) == 1)

    def name_states(self, op: Cell | Recurrent, node: Node) -> None:
        for state, name in zip(op.states(node), op.form.state_names):
            if isinstance(op, Cell) and state.made_by(Split):
                self.found[state] = name
            elif isinstance(op, Recurrent) and behind(state, "Reshape").is_a("Concat"):
                self.name(state, f"{name}0")

    def name_numbers(self, item: Node) -> None:
        """Sizes that are read out of a tensor, as a resize or a cut uses them."""
        (source,), users = item.inputs, [u for y in item.outputs for u in y.users]
        symbols = tuple(y.symbol for y in item.outputs)
        for op in (user.op for user in users if isinstance(user.op, Resize)):
            sides = dict(zip(op.sizes, ("height", "width"))) if op.sizes[1:2] else {}
            named = (y for y in item.outputs if y.symbol in sides and not op.sizes[2:])
            self.found |= {y: sides[y.symbol] for y in named if y.symbol}
            if op.sizes == symbols:
                self.name(source, "size")
        is_bound = any(isinstance(user.op, Slice) for user in users)
        if is_bound and source.shape == () and source.made_by(Element):
            self.name(source, "counts")

    def name_attention(self, softmax: Step) -> None:
        """Query, key, value, scores and mask, where attention is written out."""
        if not (path := self._from_product(softmax)):
            return
        for link in path:
            self.name(link.results[0], "scores")
        for link in path[:-1]:
            for value in (x for x in link.operands if not x.weight):
                self.name(value, "mask")
        self.name(path[-1].operands[0], "query")
        self.name(path[-1].operands[1], "key")
        after = softmax.results[0]
        while len(after.users) == 1 and isinstance(
            (user := next(iter(after.users))).op, REARRANGING
        ):
            after = user.output
        for user in (u for u in after.users if isinstance(u.op, MatMul | Einsum)):
            self.name(user.inputs[-1], "value")
            self.found.setdefault(user.output, "context")

    def _from_product(self, softmax: Step) -> list[Step]:
        """The steps back to a product of two activations, if there is one."""
        paths = [[softmax]]
        for path in paths:
            for step in filter(None, map(self.producers.get, path[-1].operands)):
                if isinstance(step.op, MatMul | Einsum) and len(step.operands) == 2:
                    is_batched = all(len(v.shape or ()) > 2 for v in step.operands)
                    return [*path[1:], step] if is_batched else []
                is_plain = is_pointwise(step.op, "add", "sub", "mul", "div", "where")
                is_plain |= isinstance(step.op, REARRANGING)
                if is_plain and len(path) <= FARTHEST_SOFTMAX:
                    paths.append([*path, step])
        return []
