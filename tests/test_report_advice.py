"""What a report says to someone with a model or a script of their own."""

import math

import pytest
from markdown_it import MarkdownIt
from records import TEXT, passed, write_run

from compilebench.records.script import ScriptRun
from compilebench.views.loss_chart import loss_chart
from compilebench.views.report import write_report


def chart(eager, compiled, **fields):
    return loss_chart(
        ScriptRun(mode="training", steps=len(eager), eager_losses=eager, compiled_losses=compiled, **fields)
    )


def test_losses_share_a_scale_and_the_parting_is_marked_at_its_step():
    drawn = chart((4, 3, 2), (4, 3, 6), parted_at=3)
    assert [curve.path for curve in drawn.curves] == [
        "M0.0,50.0 50.0,75.0 100.0,100.0h0",
        "M0.0,50.0 50.0,75.0 100.0,0.0h0",
    ]
    assert (drawn.low, drawn.high, drawn.parted) == ("2", "6", 100)


@pytest.mark.parametrize(("loss", "edge"), [(math.nan, 0), (math.inf, 0), (-math.inf, 100), (1e30, 0)])
def test_a_loss_that_cannot_be_drawn_leaves_a_gap_and_the_scale_alone(loss, edge):
    drawn = chart((4, 3, 2), (4, loss, 2))
    assert (drawn.low, drawn.high) == ("2", "4")
    note = f"The compiled loss is {loss:g} at step 2."
    assert drawn.curves[1][1:] == ("M0.0,0.0h0M100.0,100.0h0", f"M50.0,{edge}h0", note)


def test_a_chart_needs_no_more_than_one_loss():
    assert [curve.path for curve in chart((0.0,), ()).curves] == ["M50.0,50.0h0"]
    assert [curve.path for curve in chart((math.nan,), (math.nan,)).curves] == ["", ""]
    assert chart((), ()) is None


@pytest.mark.parametrize(("models", "leads"), [(1, True), (4, False)])
def test_advice_on_a_few_models_comes_first_and_stays_text(tmp_path, models, leads):
    own = {"compile_code": f"torch.compile({TEXT})"}
    items = [passed(f"{TEXT}{index}", suite="user").model_copy(update=own) for index in range(models)]
    run = write_run(tmp_path / "run", items)
    for name in ("r.html", "r.md"):
        write_report([run], tmp_path / name)
        text = (tmp_path / name).read_text()
        assert (text.index("compile it, for a speedup of 2.00x") < text.index("eager / compiled")) == leads
    blocks = MarkdownIt().enable("table").parse(text)
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if "img" in token.content} == {"code_inline", "fence"}
    assert {token.content.strip() for token in tokens if token.info == "python"} == {own["compile_code"]}
