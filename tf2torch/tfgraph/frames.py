"""Find which loop each node is in, from the Enter and Exit nodes around it."""

from __future__ import annotations

from dataclasses import dataclass, field

from tf2torch.contracts.errors import Refusal
from tf2torch.tfgraph.nodes import Nodes, TfNode
from tf2torch.tfgraph.traits import BACK_EDGES, ENTERS, EXITS, MERGES
from tf2torch.tfgraph.walks import forward_order

MOST_LOOP_NESTING = 16  # Python itself compiles no more than 20


@dataclass(eq=False)
class Frame:
    """One loop's nodes, less those of the loops inside it."""

    parent: Frame | None
    depth: int
    enters: list[TfNode] = field(default_factory=list)
    merges: list[TfNode] = field(default_factory=list)  # one for each variable
    tests: list[TfNode] = field(default_factory=list)  # its LoopCond
    body: list[TfNode] = field(default_factory=list)  # all but the enters
    children: list[Frame] = field(default_factory=list)

    def nested(self) -> list[Frame]:
        """This frame, and all those inside it."""
        found = [self]
        for frame in found:
            found += frame.children
        return found


def find_frames(nodes: Nodes) -> dict[str, Frame]:
    """The frame of each node that is in one. An Enter is inside, and an Exit outside."""
    frames: dict[str, Frame] = {}
    named: dict[tuple[Frame | None, str, str], Frame] = {}
    if not any(node.op in ENTERS for node in nodes.values()):
        return frames
    pieces = _pieces(nodes)
    for node in forward_order(nodes):
        around = (frames[name] for name in node.dependencies() if name in frames)
        frame = max(around, key=lambda frame: frame.depth, default=None)
        if node.op in EXITS and frame:
            frame = frame.parent
        if node.op in ENTERS:
            key = frame, str(node.attrs.get("frame_name")), pieces[node.name]
            if key not in named:
                named[key] = _new_frame(frame, node)
            frames[node.name] = named[key]
            named[key].enters.append(node)
        elif frame:
            frames[node.name] = frame
            frame.body.append(node)
            if node.op == "LoopCond":
                frame.tests.append(node)
            elif node.op in MERGES and any(
                nodes[tensor.node].op in BACK_EDGES for tensor in node.inputs
            ):
                frame.merges.append(node)
    return frames


def _pieces(nodes: Nodes) -> dict[str, str]:
    """For each Enter, one name for all whose loop bodies touch.

    A function that is inlined twice, or a graph imported twice, repeats its frames' names.
    """
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    within: dict[str, tuple[str, ...]] = {}  # an Enter of each loop that a node is in
    for node in forward_order(nodes):
        stacks = [within[name] for name in node.dependencies() if name in within]
        stack = max(stacks, key=len, default=())
        for other in stacks:
            if len(other) == len(stack):
                leaders[leader(other[-1])] = leader(stack[-1])
        if node.op in ENTERS:
            leaders[node.name], stack = node.name, (
                *stack[-MOST_LOOP_NESTING:],
                node.name,
            )
        if stack := stack[:-1] if node.op in EXITS else stack:
            within[node.name] = stack
    return {name: leader(name) for name in leaders}


def _new_frame(parent: Frame | None, enter: TfNode) -> Frame:
    frame = Frame(parent, parent.depth + 1 if parent else 1)
    if frame.depth > MOST_LOOP_NESTING:
        raise Refusal(
            f"Loops nest more than {MOST_LOOP_NESTING} deep at {enter.name!r}."
        )
    if parent:
        parent.children.append(frame)
    return frame
