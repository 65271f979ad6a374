"""From a layer graph to named modules, in either style."""

from __future__ import annotations

from tf2torch.ir.graph import Graph
from tf2torch.modules.author_names import tidy_scopes
from tf2torch.modules.authored import authors_modules, group_as_authored
from tf2torch.modules.blocks import families_in
from tf2torch.modules.cells import collapse_cells
from tf2torch.modules.class_names import name_classes
from tf2torch.modules.compact import group_by_structure
from tf2torch.modules.lowering import lower
from tf2torch.modules.member_names import name_members
from tf2torch.modules.members import entries
from tf2torch.modules.merging import Merger, order_results
from tf2torch.modules.scopes import Attributes
from tf2torch.modules.steps import Body
from tf2torch.passes.spatial_forms import make_spatial_forms
from tf2torch.passes.stock_layers import make_stock_layers


def build_modules(
    graph: Graph,
    flat: bool,
    style: str,
    attributes: Attributes | None = None,
    has_other_results: bool = False,
) -> Body:
    """`has_other_results` says that the default outputs pass over some of the file's.

    What only a loop reads is grouped only then, or in the authored style. Released keys
    depend on that: such files used to convert with those results too.
    """
    if is_authored := style == "authored":
        make_stock_layers(graph)
        make_spatial_forms(graph)
    body = lower(
        graph, is_authored, sees_through_loops=is_authored or has_other_results
    )
    if style == "compact" and not flat and (modules := authors_modules(body)):
        such = " and ".join(modules[:2])
        graph.notes[
            f"The file has its author's modules, such as {such}: --style authored keeps their names and nesting."
        ] = None
    organise(body, flat, attributes or {})
    return body


def organise(body: Body, flat: bool, attributes: Attributes) -> None:
    """Group the steps unless `flat`, and name the classes and their members."""
    root, is_authored = body.family, body.is_authored
    root.bodies = [body]
    members = list(dict.fromkeys(step.member for step in body.steps if step.member))
    tidy_scopes(members, keep_echoes=is_authored)
    if not flat:
        collapse_cells(body)
        if is_authored:
            group_as_authored(body, attributes)
        else:
            group_by_structure(body)
    name_classes(families_in(root))
    for family in families_in(root):
        name_members(family, [setting.name for setting in body.settings])
    keys = {(entry.member, entry.weight): entry.key for entry in entries(body)}
    for member in members:
        if member.tied_to and member.tensor:
            member.name = keys[member.tied_to, member.tensor]
    # With the keys settled, classes that turned out alike can be one.
    Merger(any_sizes=True, any_factors=is_authored).merge_inside(root)
    if is_authored:
        order_results(body)
    name_classes(families_in(root))
