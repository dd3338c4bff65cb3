"""The support matrix in the docs is what the engines say now, and it leaves no builder out."""

from pathlib import Path

from cudnnc.frontends import cudnn
from cudnnc.frontends.cudnn.builders_pointwise import PointwiseBuilders
from cudnnc.frontends.support import COMMAND, support_matrix
from cudnnc.frontends.support_graphs import SAMPLES


def test_the_page_is_not_stale():
    page = (Path(__file__).parents[1] / "docs" / "support.md").read_text(encoding="utf-8")
    assert page == support_matrix(), f"docs/support.md is stale; regenerate it with `{COMMAND}`"


def test_every_builder_has_a_row():
    holders = [base for base in cudnn.pygraph.__mro__ if base.__name__.endswith("Builders")]
    builders = {name for holder in holders for name in vars(holder) if not name.startswith("_")}
    assert builders - vars(PointwiseBuilders).keys() == {sample.builder for sample in SAMPLES} - {"add"}
