"""Free text, as a bag of letter trigrams."""

from deepcross.data.batch import Batch
from deepcross.data.cells import Spans
from deepcross.data.roles import Role
from deepcross.features.base import Builder, Feature
from deepcross.features.category import whole_cell
from deepcross.features.tags import Bag
from deepcross.features.trigrams import trigrams
from deepcross.kernels import Codes


class Text(Bag, kw_only=True):
    def tokens(self, batch: Batch) -> tuple[Codes, Spans]:
        cut = trigrams(batch, self.column)
        return cut.rows, cut.tokens


def build(role: Role, builder: Builder) -> list[Feature]:
    return [
        Text(name=role.column, column=role.column, vocabulary=builder.vocabulary(role)),
        *whole_cell(role, builder),
    ]
