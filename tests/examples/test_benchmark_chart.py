import runpy
from pathlib import Path

chart = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/chart.py"))


def test_the_chart_shows_the_figures_on_the_page():
    assert chart["CHART"].read_text() == chart["draw"](chart["PAGE"].read_text()), (
        "python -m benchmarks.chart"
    )


def test_each_bar_is_against_the_peers_best_figure_and_a_loss_is_a_loss():
    rows = "".join(f"| {start} | 100 | 1,000 (bulk: 50) | 400 | 1 |\n" for start in chart["_ROWS"])
    page = f"| Work | hibernate | DBOS | Temporal | Floor |\n|---|---|---|---|---|\n{rows}"
    labels = {bar.name: bar.label for bar in chart["read_bars"](page)}
    assert labels.pop("Wakes a second") == "10.0x worse than DBOS"
    assert set(labels.values()) == {"2.0x worse than DBOS"}
