"""The pruned graph that TensorFlow runs as the reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Record
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import TfModel
from tf2torch.sources.tables import TABLE_OPS
from tf2torch.tfgraph.inline import flatten, to_graph_def
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    ancestors,
    output_dtypes,
)
from tf2torch.tfgraph.traits import (
    VARIABLES,
    writes_variable,
)
from tf2torch.tfgraph.twins import training_twins
from tf2torch.tfgraph.walks import behind_calls, bypass_calls, original
from tf2torch.verification import safety
from tf2torch.verification.cpu_forms import use_cpu_forms
from tf2torch.verification.draws import Draws
from tf2torch.verification.dropout import FED_RATE, find_masks, neutralise
from tf2torch.verification.moving_statistics import use_moving_statistics
from tf2torch.verification.pruning import descendants, inside_loops, pruned
from tf2torch.verification.restoring import restoring_graph

FED = "tf2torch_fed/"
ORIGINAL = "tf2torch_original/"


class ReferenceGraph:
    """The flat graph, which has the inner tensors, beside the file's own nodes.

    The two share their weights and inputs. Where the file calls no function they are one.
    """

    def __init__(
        self, model: TfModel, record: Record, modes: Collection[bool], rates: set[float]
    ) -> None:
        """`modes` holds True for train mode. `rates` are those of the module's dropout."""
        self.model = model
        self._library = {f.signature.name: f for f in model.graph.library.function}
        declared = [Tensor.parse(port.graph_tensor) for port in record.outputs]
        self.targets = {m: record.state + (record.updates if m else []) for m in modes}
        dtypes = {Tensor.parse(port.graph_tensor): port.dtype for port in record.inputs}
        switches = [*record.training_flags, *record.dropout_feeds, *record.fixed]
        fed = dict.fromkeys([*dtypes, *map(Tensor.parse, switches)])
        targets = [Tensor(name) for each in self.targets.values() for name in each]

        flat = flatten(model.graph, [], keep_rest=True)
        for name, _ in (*declared, *targets, *fed):
            if name not in flat:
                raise Refusal(
                    f"The module was converted from another graph: this one has no node {name!r}. Give the source that it came from."
                )
        # A switch that is a resource variable is assigned, and not fed.
        self.placeholders = {
            tensor: _placeholder(index, flat, tensor, dtypes.get(tensor))
            for index, tensor in enumerate(fed)
            if flat[tensor.node].op != "VarHandleOp"
        }
        twins = _twins(model, flat, [*declared, *dtypes]) if True in modes else {}
        self._declared = {
            m: [twins.get(t, t) if m else t for t in declared] for m in modes
        }
        if twins and record.state:  # the training trace has assignments of its own
            self.targets[True] = [tensor.node for tensor in self._declared[True]]
            targets += self._declared[True]
        self.placeholders |= {
            twins[t]: self.placeholders[t] for t in dtypes if t in twins
        }
        fed |= dict.fromkeys(self.placeholders)
        bypass_calls(flat, fed)
        self.outputs = {
            mode: [behind_calls(flat, tensor, fed) for tensor in tensors]
            for mode, tensors in self._declared.items()
        }
        decoded = (Tensor.parse(port.graph_tensor) for port in record.decoded)
        self.decoded = [behind_calls(flat, tensor, fed) for tensor in decoded]
        self._rewired = record.modes == "training" and False in modes
        if self._rewired:
            use_moving_statistics(
                flat, record.updates, [t.node for t in self.outputs[False]]
            )
        self.nodes = pruned(
            flat,
            chain(*self.outputs.values(), targets, self.decoded),
            self.placeholders,
            self._library,
        )
        self.inputs = [self.name(tensor).node for tensor in dtypes]
        self.saver = restoring_graph(flat, model, self.variables())
        self.draws, self.masks = Draws.of(self.nodes), find_masks(self.nodes)
        self.in_loops = inside_loops(self.nodes)
        self._plan_dropout(record, rates)
        self._originals: Nodes = {}
        self.original_modes = {mode for mode in modes if self._add_originals(mode)}

    def _plan_dropout(self, record: Record, rates: set[float]) -> None:
        """Dropout keeps its scaling, unless the two sides cannot be given the same."""
        fused = (n for n in self.nodes.values() if n.op.startswith("CudnnRNN"))
        if (
            True in self.outputs
            and rates
            and any(n.attrs.get("dropout") for n in fused)
        ):
            raise Unverifiable("the dropout inside a cuDNN layer cannot run on a CPU")
        feeds = [self.name(Tensor.parse(name)).node for name in record.dropout_feeds]
        fed = self.downstream(feeds)
        fixed = [mask for mask in self.masks if mask.threshold.node not in fed]
        self.fed_masks = {mask.node for mask in self.masks if mask not in fixed}
        in_eval = self.upstream(False) if False in self.outputs else set()
        self.scales = not self.masks or not (
            self.draws.uniform is None
            or record.options.get("for_inference")
            # The module stops such dropout in eval mode, as a known difference.
            or any(
                mask.noise in in_eval and mask.noise in self.in_loops for mask in fixed
            )
        )
        # A file that is fed its rate is given the module's.
        rate = min(rates) if len(rates) == 1 and not fixed else FED_RATE
        self.fed_rate = rate if self.scales else 0
        self._neutralised = [] if self.scales else fixed
        for mask in self._neutralised:
            neutralise(self.nodes, mask)
        if self._neutralised:
            self.in_loops = inside_loops(self.nodes)

    def is_altered(self, training: bool) -> bool:
        """Whether one mode computes something else than the file does, on purpose."""
        upstream = self.upstream(training)
        return self._rewired or any(m.node in upstream for m in self._neutralised)

    def is_drawn(self, name: str) -> bool:
        return self.nodes[name].op in self.draws.ops and name not in self.draws.seeded

    def is_inlined(self, training: bool) -> bool:
        return any(self.nodes[name].function for name in self.upstream(training))

    def name(self, tensor: Tensor) -> Tensor:
        """What a tensor of the flat graph is called in `graph_def`."""
        return (
            Tensor(self.placeholders[tensor].name)
            if tensor in self.placeholders
            else tensor
        )

    def output_names(self, training: bool, own: bool) -> list[str]:
        tensors = map(self.name, (self._declared if own else self.outputs)[training])
        return [
            f"{ORIGINAL if own and t.node in self._originals else ''}{t}"
            for t in tensors
        ]

    def original_targets(self, training: bool) -> list[str]:
        names = self.targets[training]
        return [ORIGINAL + name for name in names if name in self._originals]

    def upstream(self, training: bool, controls: bool = True) -> set[str]:
        """The nodes that run for the outputs of one mode."""
        names = [self.name(each).node for each in self.outputs[training]]
        return ancestors(self.nodes, names, controls)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These nodes, and all that read their values."""
        return descendants(self.nodes, names)

    def before_mask(self, name: str) -> set[str]:
        """The nodes that the values come from on which one dropout mask acts."""
        uses = next(mask.uses for mask in self.masks if mask.node == name)
        return ancestors(self.nodes, uses[:1], controls=False)

    def variables(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.op in VARIABLES]

    def written_variables(self) -> list[str]:
        written = {
            original(self.nodes, node.inputs[0]).node
            for node in self.nodes.values()
            if node.inputs and writes_variable(node.op)
        }
        return [name for name in self.variables() if name in written]

    def graph_def(self) -> bytes:
        def rename(name: str) -> str:
            return ORIGINAL + name if name in self._originals else name

        nodes = dict(self.nodes)
        for node in self._originals.values():
            nodes[rename(node.name)] = dataclasses.replace(
                node,
                name=rename(node.name),
                inputs=[Tensor(rename(name), port) for name, port in node.inputs],
                controls=[rename(name) for name in node.controls],
            )
        graph = to_graph_def(nodes)
        graph.versions.producer = self.model.graph.versions.producer
        for proto in graph.node:
            if proto.op in VARIABLES:
                self._restate_variable(proto)
        for function in safety.needed_functions(graph.node, self._library).values():
            copy = graph.library.function.add()
            copy.CopyFrom(function)
            for proto in copy.node_def:
                proto.device = ""
                for key in ("_class", "_output_shapes"):
                    proto.attr.pop(key, None)
        use_cpu_forms(graph)
        self.draws.fix(graph, ORIGINAL)
        return bytes(graph.SerializeToString())

    def _restate_variable(self, proto: Any) -> None:
        """Old files leave out the shape, and new ones reuse shared names."""
        proto.attr["shared_name"].s = proto.name.encode()
        proto.attr["container"].s = b""
        if proto.op == "Variable":
            proto.op = "VariableV2"
        if variable := self.model.variables.get(proto.name):
            shape = proto.attr["shape"].shape
            if proto.op == "VariableV2" and not shape.dim and variable.shape:
                shape.unknown_rank = True

    def _add_originals(self, training: bool) -> bool:
        """Add the file's own nodes for one mode, unless that mode needs the flat ones."""
        upstream = self.upstream(training)
        if not self.is_inlined(training) or self.is_altered(training):
            return False
        nodes = {proto.name: _parsed(proto) for proto in self.model.graph.node}
        targets = [
            Tensor(name) for name in self.targets[training] if name not in upstream
        ]
        roots = [*self._declared[training], *targets]
        if any(name not in nodes for name, _ in (*roots, *self.placeholders)):
            return False
        try:
            own = pruned(nodes, roots, self.placeholders, self._library)
        except (Unverifiable, KeyError):
            return False
        # A call can be handed variables that the pruned flat graph never reads.
        self.nodes |= {
            n: node for n, node in own.items() if node.op in (*VARIABLES, *TABLE_OPS)
        }
        self._originals |= {
            name: node
            for name, node in own.items()
            if name not in self.nodes or any(node.dependencies())
        }
        return True


def _twins(model: TfModel, flat: Nodes, tensors: list[Tensor]) -> dict[Tensor, Tensor]:
    """Where each tensor lies in Keras' training trace, if there is one."""
    signature = model.signature
    if signature is None or not (traced := signature.training_outputs):
        return {}
    results = [Tensor.parse(signature.outputs[key]) for key in traced]
    twins = training_twins(flat, results, map(Tensor.parse, traced.values()), tensors)
    if twins is None:
        raise Unverifiable("the named tensors have no place in Keras' training trace")
    return twins


def _placeholder(
    index: int, nodes: Nodes, tensor: Tensor, declared: str | None
) -> TfNode:
    """It has no shape, since the module may take sizes that the file rules out."""
    dtypes = output_dtypes(nodes[tensor.node]) or []
    dtype = dtypes[tensor.port] if tensor.port < len(dtypes) else declared
    if dtype in (None, "invalid"):
        raise Unverifiable(f"the graph gives {tensor} no dtype")
    return TfNode(f"{FED}{index}", "Placeholder", [], made_attrs={"dtype": dtype})


def _parsed(proto: Any) -> TfNode:
    inputs = [Tensor.parse(name) for name in proto.input if name[:1] != "^"]
    controls = [name[1:] for name in proto.input if name[:1] == "^"]
    return TfNode(proto.name, proto.op, inputs, controls, proto)
