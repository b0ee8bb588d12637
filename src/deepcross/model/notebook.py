"""How a model looks in a notebook."""

from typing import TYPE_CHECKING

from deepcross.analysis import markup

if TYPE_CHECKING:
    from deepcross.model.model import Model


def model_html(model: "Model") -> str:
    classes = f" in {len(model.classes)} classes" if len(model.classes) > 2 else ""
    return markup.panel(
        f"deepcross model of {model.description.labels.column!r}{classes}",
        *model.summary.html_tables(),
        markup.table(("column", "role", "reason"), ((role.column, role.kind, role.reason) for role in model.roles)),
    )
