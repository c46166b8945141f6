from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image

from fedreplay.analysis import count_picture, plots
from fedreplay.analysis.run_pictures import _draw_confusion, draw_run
from fedreplay.data.partitions import PartitionSettings, partition
from tests.samples import toy_dataset

NO_COUNTS = pd.DataFrame(columns=["model", "true", "predicted", "count"])
IID = PartitionSettings("iid")


@pytest.fixture
def drawn(monkeypatch, tmp_path):
    def draw(curves, clients=10, settings=IID):
        figures, dataset = {}, toy_dataset()
        monkeypatch.setattr(
            plots, "save", lambda figure, _, name, __: figures.update({name: figure})
        )
        tables = {"curves": pd.DataFrame({"round": [1, 2], **curves}), "confusion": NO_COUNTS}
        draw_run(tmp_path, tables, dataset, partition(dataset, clients, settings, 0))
        return figures

    return draw


@pytest.mark.parametrize(
    ("clients", "settings", "pictures"),
    [
        (10, IID, []),
        (3, PartitionSettings("replicated"), []),
        (1, PartitionSettings("dirichlet"), []),
        (10, PartitionSettings("dirichlet"), ["partition"]),
        (10, PartitionSettings("iid", size_sigma=1), ["partition"]),
    ],
)
def test_one_evaluation_and_equal_clients_get_no_picture(drawn, clients, settings, pictures):
    assert list(drawn({"test_accuracy": [None, 0.5]}, clients, settings)) == pictures


@pytest.mark.parametrize(
    ("first", "data", "lines"),
    [(0.5, "own test", [[50, 75], [25, 50]]), (None, "own validation", [[0, 100]])],
)
def test_a_run_with_personal_weights_shows_its_clients(drawn, first, data, lines):
    curves = {"client_accuracy": [first, 0.75], "client_accuracy_worst": [0.25, 0.5]}
    curves |= {"client_val_accuracy": [0, 1], "test_accuracy": [0.1, 0.2]}
    (ax,) = drawn(curves)["curves"].axes
    assert data in ax.get_ylabel()
    assert [list(line.get_ydata()) for line in ax.lines] == lines


def test_the_confusion_has_a_row_for_each_true_class(tmp_path):
    dataset = replace(toy_dataset(), classes=("cat", "a very\nlong name, é $x$ " * 3))
    cat, other = dataset.classes
    rows = [("best", other, cat, 40), ("best", cat, cat, 10), ("client", cat, other, 99)]
    _draw_confusion(tmp_path, pd.DataFrame(rows, columns=NO_COUNTS.columns), dataset)
    picture = Image.open(tmp_path / "confusion.png")
    left = picture.width - count_picture.LINE - count_picture.SIDE
    corners = [(left + x, count_picture.MARGIN + y) for y in (9, 510) for x in (9, 510)]
    assert list(map(picture.getpixel, corners)) == [191, 255, 0, 255]
