import json
import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageOps

import fewbench
from fewbench import Dataset, FewbenchError, Sample
from fewbench.data.decoding import decode
from fewbench.data.importer import import_path
from fewbench.data.store import Store
from fewbench_datasets import glyphs
from fewbench_datasets.standard import FC100, MINIIMAGENET, OMNIGLOT, OMNIGLOT_SHUFFLED
from support import SHARED, needs_shared, write_classes

SPLITS = {"train": ["ant", "bee"], "val": ["cat"], "test": ["dog"]}
LABELS = ["ant", "bee", "cat", "dog"]
STANDARD = Dataset("Animals", SPLITS, size=16, images_per_class=4)


@pytest.fixture
def source(tmp_path):
    return write_classes(tmp_path / "source", LABELS, count=4)


def imported(source, standard=STANDARD):
    return import_path(source.parent / "store", "animals", source, standard)


def as_archive(kind):
    return lambda source: Path(shutil.make_archive(source, kind, source.parent, source.name))


def as_split_folders(source):
    for split, labels in SPLITS.items():
        (source / split).mkdir()
        for label in labels:
            (source / label).rename(source / split / label)
    return source


def as_image_folders(source):
    for number, file in enumerate(sorted(source.glob("*/*.png"))):
        os.renames(file, source / ("train", "test")[number % 2] / file.parent.name / file.name)
    return source


def as_csv(line="{file},{label}\n", heading="filename,label\n"):
    def arrange(source):
        for split, labels in SPLITS.items():
            files = [file for label in labels for file in (source / label).iterdir()]
            rows = [line.format(file=file.name, label=file.parent.name) for file in files]
            (source / f"{split}.csv").write_text(heading + "".join(rows), newline="")
            for file in files:
                os.renames(file, source / "images" / file.name)
        return source

    return arrange


def with_other_names_and_litter(source):
    for number, file in enumerate(sorted(source.glob("*/*.png"), reverse=True)):
        file.rename(file.with_name(f"é{number}.PNG"))
    for litter in (".DS_Store", "ant/._x.png", "__MACOSX/ant/x.png", "notes.csv", "ant/Thumbs.db"):
        (source / litter).parent.mkdir(parents=True, exist_ok=True)
        (source / litter).write_text("junk")
    return source


@pytest.mark.parametrize(
    "arrange",
    [
        as_archive("zip"),
        as_archive("gztar"),
        as_split_folders,
        as_image_folders,
        as_csv(),
        as_csv('{label}; "images\\{file}"\r\n;\r\n', "\ufeffLabel;Filename\r\n"),
        with_other_names_and_litter,
    ],
)
def test_every_layout_gives_the_same_store(source, arrange):
    clean = imported(source)
    expected = clean.index.fingerprint, np.array(clean.images)
    store = imported(arrange(source))
    assert store.index.fingerprint == expected[0]
    assert np.array_equal(store.images, expected[1])


def test_the_store_keeps_each_image_under_its_name(source):
    store = imported(source)
    for file in source.glob("*/*.png"):
        assert np.array_equal(store.images[store.rows[file.name]], np.asarray(Image.open(file)))


def test_one_pixel_changes_the_fingerprint(source):
    before = imported(source).index.fingerprint
    image = Image.open(source / "dog/dog_0.png").copy()
    image.putpixel((0, 0), (1, 2, 3))
    image.save(source / "dog/dog_0.png")
    assert imported(source).index.fingerprint != before
    assert len(list(source.parent.glob("store/animals/*.uint8"))) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: shutil.rmtree(s / "cat"), r"1 of its 4 classes are missing \(cat\)"),
        (lambda s: (s / "bee/bee_1.png").unlink(), "4 images a class, but here bee has 3"),
        (lambda s: (s / "dog/dog_2.png").write_text("<html>"), "dog/dog_2.png: cannot read"),
        (lambda s: os.truncate(s / "dog/dog_2.png", 300), "dog/dog_2.png: cannot read"),
        (
            lambda s: (as_csv()(s) / "images/cat_3.png").unlink(),
            r"val.csv:\d: .*'cat_3.png' is miss",
        ),
    ],
)
def test_a_bad_copy_is_refused_and_the_earlier_import_is_kept(source, spoil, message):
    before = np.array(imported(source).images)
    spoil(source)
    with pytest.raises(FewbenchError, match=message):
        imported(source)
    assert np.array_equal(Store(source.parent / "store/animals").images, before)


@pytest.mark.parametrize("arrange", [as_split_folders, as_csv()])
def test_a_users_own_split_is_kept(source, arrange):
    store = imported(arrange(source), standard=None)
    assert {name: split.names for name, split in store.splits.items()} == SPLITS


def test_own_classes_are_split_64_16_20_at_their_own_size(tiny_store):
    store = Store(tiny_store / "tiny")
    assert [len(split.names) for split in store.splits.values()] == [16, 4, 5]
    assert store.images.shape == (500, 16, 16, 3)


def test_an_image_in_two_splits_is_caught(source):
    shutil.copy(as_split_folders(source) / "train/ant/ant_0.png", source / "test/dog/copy.png")
    with pytest.raises(FewbenchError, match=r"ant_0.png \(train\) and test/dog/copy.png \(test\)"):
        imported(source, standard=None)


def decoded(image):
    return decode(Sample("a", "a", lambda: image), replace(STANDARD, size=2))


def test_deep_transparent_and_turned_images_look_as_they_do_in_a_viewer():
    assert (decoded(Image.fromarray(np.full((2, 2), 0x8000, np.uint16))) == 128).all()
    assert (decoded(Image.new("RGBA", (2, 2), (9, 9, 9, 0))) == 255).all()
    turned = Image.fromarray(np.array([[1, 2], [3, 4]], np.uint8))
    turned.getexif()[0x0112] = 6
    assert decoded(turned)[..., 0].tolist() == [[3, 1], [4, 2]]


def test_a_pickle_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data.pkl").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(FewbenchError, match="asks to run"):
        fewbench.read_pickle(tmp_path / "data.pkl")
    assert not (tmp_path / "ran").exists()


def test_every_font_has_every_glyph():
    for font in glyphs.FONTS:
        missing = glyphs._upright("\U000f0000", font)
        for character in glyphs.CHARACTERS:
            drawn = glyphs._upright(character, font)
            assert drawn.getbbox()
            assert ImageChops.difference(drawn, missing).getbbox(), (font, character)


def test_mamls_omniglot_split_has_its_sizes():
    assert [len(set(split)) for split in OMNIGLOT_SHUFFLED.splits.values()] == [1100, 100, 423]


@needs_shared
def test_the_splits_are_the_standard_ones():
    published = json.loads((SHARED / "splits.json").read_text())
    for split in ("train", "val", "test"):
        assert sorted(FC100.splits[split]) == sorted(published["fc100"][split])
        assert sorted(OMNIGLOT.splits[split]) == sorted(published["omniglot"][split])
        lines = (SHARED / "miniimagenet" / f"{split}.csv").read_text().split()[1:]
        assert set(MINIIMAGENET.splits[split]) == {line.split(",")[1] for line in lines}


@needs_shared
def test_omniglots_archives_import_as_the_releases_prepare_them(tmp_path):
    fewbench.import_data("omniglot", SHARED / "omniglot", data=tmp_path / "store")
    store = Store(tmp_path / "store/omniglot")
    assert store.images.shape == (32_460, 28, 28, 1)
    shutil.unpack_archive(SHARED / "omniglot/images_evaluation.zip", tmp_path)
    original = Image.open(tmp_path / "images_evaluation/Angelic/character01/0965_01.png")
    expected = ImageOps.invert(original.resize((28, 28), Image.Resampling.LANCZOS).convert("L"))
    assert np.array_equal(store.images[store.rows["0965_01.png"], ..., 0], np.asarray(expected))


@needs_shared
def test_a_sample_of_cifar_is_not_fc100(tmp_path):
    with pytest.raises(FewbenchError, match="600 images a class, but here apple has 40"):
        fewbench.import_data("fc100", SHARED / "cifar100-sample.zip", data=tmp_path)


@pytest.mark.parametrize("parts", [("training", "testing"), ("images/train", "images/test2017")])
def test_a_class_is_never_two_classes_because_of_its_split_folders(source, parts):
    for number, file in enumerate(sorted(source.glob("*/*.png"))):
        os.renames(file, source / parts[number % 2] / file.parent.name / file.name)
    splits = imported(source, standard=None).splits.values()
    assert sorted(name for split in splits for name in split.names) == LABELS
    write_classes(source, ["docs"], count=1)
    with pytest.raises(FewbenchError, match="in none of train, val and test: docs_0"):
        imported(source, standard=None)


def test_a_split_column_is_the_users_split(source):
    rows = [
        f"{file.name},{label},{split}"
        for split, labels in SPLITS.items()
        for label in labels
        for file in (source / label).iterdir()
    ]
    (source / "labels.csv").write_text("\n".join(["file,class,split", *rows]))
    assert {name: split.names for name, split in imported(source, None).splits.items()} == SPLITS


def test_a_stray_csv_file_does_not_replace_the_class_folders(source):
    (source / "predictions.csv").write_text("path,label,probability\nant/ant_0.png,bee,0.9\n")
    with pytest.raises(FewbenchError, match="only 1 of the 16 images have a label in predictions"):
        imported(source, standard=None)


def test_archives_with_the_same_paths_lose_no_image(source):
    other = write_classes(source.parent / "other", LABELS, count=4, size=20)
    for folder in (source, other):
        shutil.make_archive(source.parent / "archives" / folder.name, "zip", folder)
    assert len(imported(source.parent / "archives", standard=None).images) == 32
