"""Read the lookup tables of a graph: from its constants, its checkpoint and its asset files."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef
from tf2torch.templates.weights.reading import read_saved_model
from tf2torch.templates.weights.reading_graph import graph_in, parse_graph_file


def file_within(folder: Path, name: str) -> Path:
    """A vocabulary file, which is read only from the model's own folder.

    A path on its author's machine stands for the file of that name in the folder.
    """
    folder, short = folder.resolve(), re.split(r"[/\\]", name)[-1]
    places = [folder / "assets" / name, folder / name]
    places += [] if ".." in name else [folder / "assets" / short, folder / short]
    for place in places:
        if (
            "\0" not in name
            and place.resolve().is_relative_to(folder)
            and place.is_file()
        ):
            return place.resolve()
    raise ValueError(
        f"It reads the vocabulary file {name!r}, which is not inside its folder {folder}. "
        "If you trust that file, copy it there."
    )


def table_entries(handle: Any, key_dtype: Any, value_dtype: Any) -> tuple[Any, Any]:
    """The keys and the values of a live table."""
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype
    )
    return keys.numpy(), values.numpy()


class Scope(NamedTuple):
    """The nodes of the graph or of one call, with what that call was given."""

    nodes: Mapping[str, Any]
    arguments: Mapping[str, str]
    caller: Any = None


class GraphTables:
    """Follows the nodes that fill each table, and runs none of the file's own."""

    def __init__(
        self, graph: Any, file: Path | None, weights: Mapping[str, Any]
    ) -> None:
        self.file, self.weights = file, weights
        self.top = Scope({node.name: node for node in graph.node}, {})
        self.fills: dict[str, list[tuple[Any, Scope]]] = {}
        for scope in self.scopes(graph):
            for node in scope.nodes.values():
                if (
                    re.match("LookupTableImport|InitializeTable", node.op)
                    and node.input
                ):
                    table, _, _ = self.maker(node.input[0], scope)
                    self.fills.setdefault(table.name, []).append((node, scope))

    def scopes(self, graph: Any) -> Iterator[Scope]:
        library = {
            function.signature.name: (function, {n.name: n for n in function.node_def})
            for function in graph.library.function
        }
        pending, seen = [self.top], 0
        for scope in pending:
            yield scope
            if (seen := seen + len(scope.nodes)) > 5_000_000:
                raise ValueError("Its functions call each other too often.")
            for call in scope.nodes.values():
                if "f" in call.attr and call.attr["f"].func.name in library:
                    function, nodes = library[call.attr["f"].func.name]
                    names = (each.name for each in function.signature.input_arg)
                    pending.append(Scope(nodes, dict(zip(names, call.input)), scope))

    def maker(self, reference: str, scope: Scope) -> tuple[Any, int, Scope]:
        """The node behind an input, its port and its scope."""
        for _ in range(200):
            name, *rest = reference.split(":")
            if name in scope.arguments:
                reference, scope = scope.arguments[name], scope.caller
            elif (node := scope.nodes[name]).op in ("Identity", "ReadVariableOp"):
                reference = node.input[0]
            else:
                return node, int(rest[-1]) if rest else 0, scope
        raise ValueError(f"{reference!r} depends on itself.")

    def value(self, reference: str, scope: Scope) -> Any:
        node, port, scope = self.maker(reference, scope)
        if node.op == "RestoreV2":
            return self.weights[self.value(node.input[1], scope)[port].decode()]
        if node.op == "Const":
            held = node.attr["value"].tensor
            if np.prod([d.size for d in held.tensor_shape.dim], dtype=float) > 1 << 27:
                raise ValueError(f"{node.name!r} declares too many values.")
            return tf.make_ndarray(held)
        given = (self.value(each, scope) for each in node.input if each[0] != "^")
        if node.op == "Cast":
            return next(given).astype(tf.as_dtype(node.attr["DstT"].type).name)
        if node.op == "Size":
            return np.array(next(given).size)
        if node.op == "Range" and len(numbers := range(*map(int, given))) <= 1 << 27:
            return np.arange(numbers.start, numbers.stop, numbers.step)
        if node.op == "AsString" and (array := next(given)).dtype.kind == "i":
            return array.astype(bytes).astype(object)
        raise ValueError(f"Its entries are computed by {node.op}, at {node.name!r}.")

    def asset(self, reference: str, scope: Scope) -> Path:
        node, _, _ = self.maker(reference, scope)
        for other in self.top.nodes.values():  # TensorFlow 2 keeps a path in a variable
            if other.op == "AssignVariableOp" and other.input[:1] == [node.name]:
                node, _, _ = self.maker(other.input[1], self.top)
                break
        if self.file is None:
            return file_within(Path(), self.value(reference, scope).item().decode())
        message = parse_graph_file(self.file)
        for meta in getattr(message, "meta_graphs", ()):
            listed = meta.collection_def["saved_model_assets"].any_list.value
            older = (AssetFileDef.FromString(each.value) for each in listed)
            for asset in (*meta.asset_file_def, *older):
                if asset.tensor_info.name.partition(":")[0] == node.name:
                    return file_within(self.file.parent, asset.filename)
        return file_within(
            self.file.parent, self.value(reference, scope).item().decode()
        )

    def entries(self, name: str) -> tuple[Any, Any]:
        """The keys and the values of one table node. Raises ValueError."""
        dtypes = [
            tf.as_dtype(self.top.nodes[name].attr[key].type)
            for key in ("key_dtype", "value_dtype")
        ]
        # What a checkpoint restores takes the place of what the table started with.
        fills = sorted(
            self.fills.get(name, ()), key=lambda fill: not self.restores(*fill)
        )
        if not fills:
            raise ValueError("Nothing in the file fills it.")
        node, scope = fills[0]
        if "TextFile" not in node.op:
            keys, values = (
                np.asarray(self.value(each, scope), dtype.as_numpy_dtype)
                for each, dtype in zip(node.input[1:3], dtypes)
            )
            if keys.ndim != 1 or keys.shape != values.shape:
                raise ValueError("It does not hold one value for each key.")
            return keys, values
        path = self.asset(node.input[1], scope)
        numbers = ("key_index", "value_index", "vocab_size", "offset")
        options = {key: node.attr[key].i for key in numbers if key in node.attr}
        if "delimiter" in node.attr:
            options["delimiter"] = node.attr["delimiter"].s
        try:
            with tf.__internal__.eager_context.eager_mode(), tf.device("CPU"):
                table = tf.raw_ops.AnonymousHashTable(
                    key_dtype=dtypes[0], value_dtype=dtypes[1]
                )
                tf.raw_ops.InitializeTableFromTextFileV2(
                    table_handle=table, filename=str(path), **options
                )
                return table_entries(table, *dtypes)
        except tf.errors.OpError as error:
            cause = re.sub(r"\{\{.*?\}\} | \[Op:.*", "", error.message)
            raise ValueError(f"TensorFlow cannot read {path}: {cause:.300}") from None

    def restores(self, node: Any, scope: Scope) -> bool:
        return bool(self.maker(node.input[1], scope)[0].op == "RestoreV2")


def graph_vocabularies(source: Path) -> Callable[[Any], Any]:
    """Finds the entries at each place of a SavedModel, a MetaGraph or a checkpoint."""
    meta = Path(re.sub(r"\.index$|\.data-\d+-of-\d+$", "", str(source)) + ".meta")
    files = [meta, *source.glob("saved_model.pb*"), *source.glob("*.meta")]
    files += [source] if source.suffix in (".meta", ".pb", ".pbtxt") else []
    file = next(filter(Path.is_file, files), None)
    try:
        weights = read_saved_model(source)
    except ValueError:  # a frozen graph
        weights = {}
    tables = file and GraphTables(graph_in(parse_graph_file(file)), file, weights)

    def find(place: Mapping[str, str]) -> Any:
        if "variable" in place:
            names = weights[place["variable"]].ravel()
            return np.arange(len(names)), names
        if tables and place["table"] not in tables.fills:
            raise ValueError(f"It has no table {place['table']!r}.")
        return tables and tables.entries(place["table"])

    return find
