"""Users' own image folders, and the X-rays in each release's layout."""

import itertools
import sys
import types
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedreplay.data import images, xray
from fedreplay.data.partitions import partition
from fedreplay.data.sources import load_dataset
from fedreplay.errors import FedreplayError
from fedreplay.settings import DataSettings, PartitionSettings

FOLDER, XRAY = (
    DataSettings("image_folder", side=8),
    DataSettings("covid_xray", side=8, public_share=0.05),
)
_SEEDS = itertools.count()


def fill(folder, count=10, name="{}.png", mode="L", side=12):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = np.random.default_rng(next(_SEEDS)).integers(1, 256, (side, side), dtype=np.uint8)
        Image.fromarray(pixels).convert(mode).save(folder / name.format(number))


def sides(dataset):
    return [
        side for side in (dataset.train, dataset.validation, dataset.test, dataset.public) if side
    ]


def contents(side):
    return {image.numpy().tobytes() for image in side.images}


def test_a_folder_a_class_with_mixed_files(tmp_path):
    fill(tmp_path / "Cats", name="{}.JPG", mode="RGB", side=30)
    fill(tmp_path / "dogs", name="{}.Png", mode="P")
    for stray in (
        "notes.txt",
        "dogs/Thumbs.db",
        "dogs/._0.png",
        "__MACOSX/dogs/0.png",
        "dogs/.ipynb_checkpoints/0.png",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    dataset = load_dataset(FOLDER, tmp_path, 0)
    assert (dataset.classes, dataset.shape) == (("cats", "dogs"), (1, 8, 8))
    assert list(map(len, sides(dataset))) == [14, 2, 4]
    Image.new("RGB", (9, 7), "red").save(tmp_path / "dogs/red.bmp")
    assert load_dataset(FOLDER, tmp_path, 0).shape == (3, 8, 8)


def test_a_folder_a_client_makes_those_clients(tmp_path):
    for folder, count in {"north/CAT": 10, "north/dog": 10, "south/cat": 20}.items():
        fill(tmp_path / folder, count)
    dataset = load_dataset(FOLDER, tmp_path, 0)
    north, south = partition(dataset, None, PartitionSettings("natural"), 0)
    assert dataset.classes == ("cat", "dog")
    assert [set(dataset.train.labels[rows].tolist()) for rows in (north, south)] == [{0, 1}, {0}]
    with pytest.raises(FedreplayError, match="2 client folders"):
        partition(dataset, 5, PartitionSettings("natural"), 0)


def test_folders_train_and_test_are_a_split_and_a_copy_does_not_leak(tmp_path):
    for folder, count in {"Train/a": 20, "Train/b": 20, "test/a": 3, "test/b": 3}.items():
        fill(tmp_path / folder, count)
    (tmp_path / "Train/a/copy.png").write_bytes((tmp_path / "test/a/0.png").read_bytes())
    dataset = load_dataset(FOLDER, tmp_path, 0)
    assert list(map(len, sides(dataset))) == [36, 4, 6]
    assert dataset.owners is None
    assert not contents(dataset.train) & contents(dataset.test)


def test_every_way_of_saving_a_picture_decodes_alike(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    gray, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    for mode in ("RGB", "RGBA", "LA", "P"):
        gray.convert(mode).save(tmp_path / f"{mode}.png")
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    gray.rotate(90).save(tmp_path / "turned.png", exif=turned)
    gray.convert("CMYK").save(tmp_path / "print.tiff")
    assert (images.decode_all(images.image_files(tmp_path), 8) == pixels).all()


def test_the_cache_is_used_and_notices_a_changed_file(tmp_path, monkeypatch):
    fill(tmp_path / "a")
    fill(tmp_path / "b")
    first = load_dataset(FOLDER, tmp_path, 0).fingerprint
    with monkeypatch.context() as patch:
        patch.setattr(images, "decode", None)
        assert load_dataset(FOLDER, tmp_path, 1).fingerprint == first
    fill(tmp_path / "a", 1)
    assert load_dataset(FOLDER, tmp_path, 0).fingerprint != first


def test_colour_images_come_out_of_the_cache_as_they_went_in(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    for _ in ("decoded", "cached"):
        found = images.decode_all(images.image_files(tmp_path), 8)
        assert (found == pixels.transpose(0, 3, 1, 2)).all()


def test_an_unreadable_or_enormous_image_is_named(tmp_path):
    fill(tmp_path / "a")
    (tmp_path / "a/3.png").write_bytes((tmp_path / "a/3.png").read_bytes()[:60])
    with pytest.raises(FedreplayError, match=r"3\.png cannot be read"):
        load_dataset(FOLDER, tmp_path, 0)
    Image.new("1", (9000, 9000)).save(tmp_path / "a/3.png")
    with pytest.raises(FedreplayError, match=r"3\.png.*9000x9000 exceeds"):
        load_dataset(FOLDER, tmp_path, 0)


LAYOUTS = {
    "first": ("COVID-19 Radiography Database", ["COVID-19", "NORMAL", "Viral Pneumonia"], ""),
    "third": ("COVID-19 Radiography Database", ["COVID", "NORMAL", "Viral Pneumonia"], ""),
    "fourth": (
        "COVID-19_Radiography_Dataset",
        ["COVID", "Normal", "Viral Pneumonia", "Lung_Opacity"],
        "",
    ),
    "fifth": (
        "archive/COVID-19_Radiography_Dataset",
        ["COVID", "Normal", "Viral Pneumonia", "Lung_Opacity"],
        "images",
    ),
}


@pytest.mark.parametrize("release", LAYOUTS)
def test_each_release_loads_and_a_larger_one_is_subsampled_and_labelled(
    tmp_path, monkeypatch, release
):
    monkeypatch.setattr(xray, "PAPER_COUNTS", (10, 20, 20))
    root, classes, inner = LAYOUTS[release]
    for name, count in zip(
        classes, (10, 20, 20) if release == "first" else (25,) * 4, strict=False
    ):
        fill(tmp_path / root / name / inner, count, mode="RGB" if count % 20 else "L")
        if inner:
            (tmp_path / root / name / "masks").mkdir()
            Image.new("L", (12, 12)).save(tmp_path / root / name / "masks/0.png")
    (tmp_path / root / "COVID.metadata.xlsx").write_text("a spreadsheet")
    dataset, other = (load_dataset(XRAY, tmp_path, seed) for seed in (0, 1))
    assert sum(side.labels.bincount(minlength=3) for side in sides(dataset)).tolist() == [
        10,
        20,
        20,
    ]
    assert dataset.shape == (1, 8, 8)
    assert all(image.any() for side in sides(dataset) for image in side.images)
    same_images = set().union(*map(contents, sides(dataset))) == set().union(
        *map(contents, sides(other))
    )
    expected = (
        ("covid_xray", False, True) if release == "first" else ("covid_xray_later", True, False)
    )
    assert (dataset.name, "not the paper's" in dataset.note, same_images) == expected


@pytest.mark.parametrize("data", [FOLDER, XRAY])
def test_with_a_split_seed_all_seeds_hold_out_that_seeds_images(tmp_path, monkeypatch, data):
    monkeypatch.setattr(xray, "PAPER_COUNTS", (20, 20, 20))
    for name in LAYOUTS["first"][1]:
        fill(tmp_path / name, 30)

    def held_out(split_seed, seed):
        dataset = load_dataset(replace(data, split_seed=split_seed), tmp_path, seed)
        return contents(dataset.test), contents(dataset.validation)

    assert held_out(0, 1) == held_out(0, 2) == held_out(None, 0) != held_out(None, 1)


def test_missing_xrays_are_announced_by_size_and_a_failure_offers_the_stand_in(
    tmp_path, monkeypatch
):
    said = []

    def download(name):
        assert "800 MB" in said[0]
        raise ConnectionError

    monkeypatch.setattr(xray.log, "info", lambda text, *_: said.append(text))
    monkeypatch.setitem(sys.modules, "kagglehub", types.SimpleNamespace(dataset_download=download))
    with pytest.raises(FedreplayError, match="DATA=mnist5k"):
        load_dataset(XRAY, tmp_path, 0)


@pytest.mark.parametrize(
    "saved_as", [{}, {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"}]
)
def test_patients_stay_together(tmp_path, saved_as):
    for name in LAYOUTS["first"][1]:
        fill(tmp_path / name, 30)
    paths = sorted(tmp_path.glob("*/*.png"))
    files = [path.relative_to(tmp_path).as_posix() for path in paths]
    table = pd.DataFrame({"file": files, "patient": np.arange(90) // 3})
    table.to_csv(tmp_path / "provenance.csv", index=False, **saved_as)
    assert_no_patient_on_two_sides(load_dataset(XRAY, tmp_path, 0), paths, table["patient"], 8)


def test_provenance_is_read_however_its_names_are_spelt(tmp_path):
    for name in LAYOUTS["first"][1]:
        fill(tmp_path / name, 30)
    paths = [
        path.rename(path.with_name(f"Zoe\u0308 {path.name}"))  # as macOS spells it
        for path in sorted(tmp_path.glob("*/*.png"))
    ]
    rows = [
        f"{path.relative_to(tmp_path)}, NA, {index // 3}".replace("e\u0308", "ë")
        for index, path in enumerate(paths)
    ]
    (tmp_path / "provenance.csv").write_text("\n".join(["File, Patient, Duplicate Group", *rows]))
    assert_no_patient_on_two_sides(load_dataset(XRAY, tmp_path, 0), paths, np.arange(90) // 3, 8)
    (tmp_path / "provenance.csv").write_text("")
    with pytest.raises(FedreplayError, match="is not CSV"):
        load_dataset(XRAY, tmp_path, 0)


def test_the_real_xrays_split_by_patient_and_say_what_they_are(real_data):
    root = real_data / "covid-radiography"
    if not (root / "provenance.csv").exists():
        pytest.skip("needs X-rays with a provenance.csv")
    table = pd.read_csv(root / "provenance.csv")
    for seed in (0, 1):
        dataset = load_dataset(
            DataSettings("covid_xray", side=32, public_share=0.05), real_data, seed
        )
        shares = [len(side) / 2905 for side in sides(dataset)]
        assert shares == pytest.approx([0.65, 0.1, 0.2, 0.05], abs=0.005)
        for key in (table["patient"], table["duplicate_group"]):
            assert_no_patient_on_two_sides(
                dataset, [root / file for file in table["file"]], key, 32
            )
    assert "183 of the 219" in dataset.note


def assert_no_patient_on_two_sides(dataset, paths, patients, side):
    where = {image: index for index, each in enumerate(sides(dataset)) for image in contents(each)}
    found = pd.Series([where[image.tobytes()] for image in images.decode_all(paths, side)])
    assert found.groupby(patients).nunique().max() == 1
    assert found.nunique() == 4
