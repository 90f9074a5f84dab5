"""The folders and label files that people really have."""

import hashlib
import os
import shutil
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

import fewbench
from fewbench import FewbenchError
from fewbench.data import decoding
from fewbench.data.importer import Choices, import_path
from fewbench.data.store import Store
from support import write_classes

LABELS = ["ant", "bée", "cat", "狗"]


def imported(source, **choices):
    return import_path(source.parent / ".store", "mine", source, None, Choices(**choices))


def nfd(text):
    return unicodedata.normalize("NFD", text)


def splits_of(store):
    return {name: split.names for name, split in store.splits.items()}


@pytest.fixture
def source(tmp_path):
    return write_classes(tmp_path / "source", LABELS, count=3)


def write_rgb16(file, colour):
    """Pillow cannot write 16 bits a channel, so this is PNG by its specification."""

    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    rows = (b"\0" + np.array([colour] * 8, ">u2").tobytes()) * 8
    header = chunk(b"IHDR", (8).to_bytes(4) * 2 + bytes([16, 2, 0, 0, 0]))
    file.write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def test_every_kind_of_image_looks_as_it_does_in_a_viewer(tmp_path):
    (folder := tmp_path / "source/kinds").mkdir(parents=True)
    palette = Image.new("P", (9, 9), 1)
    palette.putpalette([0, 0, 0, 10, 200, 30])
    kinds = {
        "wide.JPG": (Image.new("RGB", (300, 20), (200, 100, 50)), (200, 100, 50)),
        "tall.BMP": (Image.new("RGB", (3, 90), (1, 90, 3)), (1, 90, 3)),
        "grey.Jpeg": (Image.new("L", (40, 30), 77), (77, 77, 77)),
        "bits.png": (Image.new("1", (8, 8), 0), (0, 0, 0)),
        "cmyk.jpg": (Image.new("CMYK", (8, 8), (255, 0, 255, 0)), (0, 255, 0)),
        "cmyk.TIF": (Image.new("CMYK", (8, 8), (0, 255, 0, 0)), (255, 0, 255)),
        "alpha.png": (Image.new("RGBA", (8, 8), (255, 0, 0, 128)), (255, 127, 127)),
        "grey-alpha.png": (Image.new("LA", (8, 8), (0, 64)), (191, 191, 191)),
        "palette.gif": (palette, (10, 200, 30)),
        "deep.png": (Image.fromarray(np.full((8, 8), 0x4080, "u2")), (64, 64, 64)),
        "deep.tiff": (Image.fromarray(np.full((8, 8), 0xC010, ">u2")), (192, 192, 192)),
        "deep.pgm": (Image.new("I", (8, 8), 0x2080), (32, 32, 32)),
    }
    colours = {name: colour for name, (_, colour) in kinds.items()}
    for name, (image, _) in kinds.items():
        image.save(folder / name)
    palette.save(folder / "clear-palette.png", transparency=1)
    write_rgb16(folder / "deep-colour.png", (0xF000, 0x8040, 0x10FF))
    colours |= {"clear-palette.png": (255, 255, 255), "deep-colour.png": (240, 128, 16)}
    store = imported(folder.parent)
    assert store.images.shape == (len(colours), 84, 84, 3)
    for name, colour in colours.items():
        assert np.abs(store.images[store.rows[name]] - np.array(colour)).max() <= 2, name


# Where the stored first row and column belong, by the EXIF standard.
UPRIGHT = {
    2: np.fliplr,
    3: lambda stored: np.rot90(stored, 2),
    6: lambda stored: np.rot90(stored, -1),
    8: np.rot90,
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_photos_are_turned_upright(tmp_path, suffix):
    (folder := tmp_path / "source/photos").mkdir(parents=True)
    stored = np.array([[0, 80], [160, 240]], np.uint8).repeat(8, 0).repeat(8, 1)
    for orientation in UPRIGHT:
        (exif := Image.Exif())[0x0112] = orientation
        Image.fromarray(stored).save(folder / f"{orientation}.{suffix}", exif=exif, lossless=True)
    store = imported(folder.parent)
    for orientation, turn in UPRIGHT.items():
        found = store.images[store.rows[f"{orientation}.{suffix}"], ..., 0]
        assert np.abs(found - turn(stored).astype(int)).max() <= 3


def test_crop_keeps_the_central_square(tmp_path):
    (folder := tmp_path / "source/wide").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(8, 24, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(folder / "a.png")
    fewbench.import_data("mine", folder.parent, size=8, crop=True, data=tmp_path)
    store = Store(tmp_path / "mine")
    assert store.index.crop
    assert np.array_equal(store.images[0], pixels[:, 8:16])


def test_the_fingerprint_keeps_its_formula_with_unequal_classes(source, monkeypatch):
    """Stored results depend on it. Here other processes do the decoding."""
    monkeypatch.setattr(decoding, "SECONDS_BEFORE_HELPERS", -1)
    monkeypatch.setattr(decoding, "MOST_HELPERS", 1)
    store = imported(write_classes(source, ["many"], count=150))
    fingerprint, rows = hashlib.sha256(b"(16, 3, False)"), []
    for split, labels in splits_of(store).items():
        for label in labels:
            images = [Image.open(file).tobytes() for file in (source / label).iterdir()]
            images.sort(key=lambda image: hashlib.sha256(image).digest())
            fingerprint.update(repr((split, label, len(images))).encode())
            fingerprint.update(b"".join(hashlib.sha256(image).digest() for image in images))
            rows += images
    assert store.index.fingerprint == fingerprint.hexdigest()[:16]
    assert store.images.tobytes() == b"".join(rows)
    assert [Image.open(source / name).tobytes() for name in store.names] == rows


@pytest.mark.parametrize("classes", [1, 2, 3, 10])
def test_a_few_classes_import(tmp_path, classes):
    labels = [f"c{n}" for n in range(classes)]
    store = imported(write_classes(tmp_path / "source", labels, count=1))
    assert sorted(name for split in store.splits.values() for name in split.names) == labels


def test_the_seed_chooses_the_split(tmp_path):
    labels = [f"c{n:02}" for n in range(25)]
    source = write_classes(tmp_path / "source", labels, count=1)

    def split(seed):
        fewbench.import_data("mine", source, split_seed=seed, data=tmp_path)
        return splits_of(Store(tmp_path / "mine"))

    by_hash = sorted(labels, key=lambda label: hashlib.sha256(label.encode()).digest())
    assert split(None)["test"] == split(0)["test"] == sorted(by_hash[20:])
    assert split(0) != split(1) == split(1) != split(2)
    assert [len(classes) for classes in split(1).values()] == [16, 4, 5]
    with pytest.raises(FewbenchError, match="fc100 has a fixed split"):
        fewbench.import_data("fc100", source, split_seed=1, data=tmp_path)


def test_a_split_that_lacks_a_part_is_replaced_only_on_request(source):
    for number, label in enumerate(LABELS):
        os.renames(source / label, source / ("train", "test")[number % 2] / label)
    with pytest.raises(FewbenchError, match=r"one is missing.*--split-seed 0"):
        imported(source)
    assert [len(names) for names in splits_of(imported(source, split_seed=0)).values()] == [3, 0, 1]


def test_an_image_saved_again_in_another_split_is_caught(source):
    splits = splits_of(imported(source))
    original = next((source / splits["train"][0]).iterdir())
    Image.open(original).save(source / splits["test"][0] / "again.bmp")
    with pytest.raises(FewbenchError, match=rf"{original.name} \(train\) and .*again.bmp \(test\)"):
        imported(source)


class UnmarkedName(zipfile.ZipInfo):
    def _encodeFilenameFlags(self):
        return self.filename.encode(), self.flag_bits


@pytest.mark.parametrize("spell", [nfd, lambda name: name.replace("/", "\\")])
def test_a_zip_from_macos_or_windows_is_the_same_dataset(source, spell):
    with zipfile.ZipFile(source.parent / "Archive.ZIP", "w") as archive:
        for file in source.glob("*/*.png"):
            name = f"photos/{file.parent.name}/{file.stem}..PNG"
            archive.writestr(UnmarkedName(spell(name)), file.read_bytes())
            archive.writestr(f"__MACOSX/{name}", "junk")
        archive.writestr("photos/.DS_Store", "junk")
    expected = imported(source).index.fingerprint
    assert imported(source.parent / "Archive.ZIP").index.fingerprint == expected


def test_a_name_that_is_not_utf8_imports(source):
    (source / "ant/ant_0.png").rename(source / "ant" / os.fsdecode(b"caf\xe9.png"))
    assert len(imported(source).names) == 12


def as_table(source, heading="filename,label\n", row="{path},{label}\n", encoding="utf-8"):
    """Images get folders that say nothing of their class, and the same names in each."""
    rows = []
    for number, file in enumerate(sorted(source.glob("*/*.png"))):
        parts = (nfd(f"dossier é{number % 5}"), nfd(f"é{number // 5}.PNG"))
        label = file.parent.name
        os.renames(file, source.joinpath(*parts))
        path = unicodedata.normalize("NFC", "/".join(parts))
        forms = {"windows": path.replace("/", "\\"), "lower": path.lower(), "nfd": nfd(label)}
        rows.append(row.format(path=path, label=label, root=source, **forms))
    text = heading + "".join(rows)
    (source / "labels.csv").write_bytes(text.encode(encoding, errors="replace"))
    return source / "labels.csv"


@pytest.mark.parametrize("as_path", [lambda table: table, lambda table: table.parent])
@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("filename,label\n", "{path},{label}\n"),
        ("\ufeffFile Name;Class\r\n", "{windows};{label}\r\n;\r\n\r\n"),
        ("sep=;\rlabel;file_path;\r", "{nfd};C:\\Users\\me\\{windows};\r"),
        ('My photos\n\n"id"\t"path"\t"label"\n', '1\t"{root}/{path}"\t" {label} "\n'),
        ("image, note, label\n", './{lower}, "a, b\nc", {label}\n'),
    ],
)
def test_a_label_file_gives_the_dataset_of_the_class_folders(source, heading, row, as_path):
    expected = imported(source).index.fingerprint
    assert imported(as_path(as_table(source, heading, row))).index.fingerprint == expected


def test_a_label_file_alone_may_name_a_few_images_anywhere(source):
    (lists := source.parent / "lists").mkdir()
    rows = f"path,label\n../source/ant/ant_0.png,a\n{source}/cat/cat_0.png,c\n"
    (lists / "train.csv").write_text(rows)
    assert imported(lists / "train.csv").index.images == 2
    archive = shutil.make_archive(lists, "zip", lists)
    with pytest.raises(FewbenchError, match="found no images"):
        imported(source.parent / archive)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"encoding": "utf-16"}, r"labels.csv:\d: this is not UTF-8"),
        ({"encoding": "cp1252"}, "labels.csv:2: this is not UTF-8"),
        ({"heading": ""}, "needs rows under the headings filename and label"),
        ({"row": "{path},\n"}, "labels.csv:2: this row has no label"),
        ({"row": "{path},{label}, big\n"}, "labels.csv:2: this row has more cells"),
        ({"row": "{path},{label}\n{windows},other\n"}, "labels.csv:3: .* listed more than once"),
        ({"row": "{path}x,{label}\n"}, "labels.csv:2: the image '.*PNGx' is missing"),
        ({"row": "é0.PNG,{label}\n"}, "labels.csv:2: 'é0.PNG' could be"),
    ],
)
def test_a_label_file_that_cannot_be_followed_says_why(source, form, message):
    with pytest.raises(FewbenchError, match=message):
        imported(as_table(source, **form))
