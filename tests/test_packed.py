"""Every published layout, written here as its authors' code writes it, against class folders."""

import json
import pickle
import shutil
import sys
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from fewbench import Dataset, FewbenchError, read_pickle
from fewbench.data.importer import import_path
from fewbench_datasets.standard import CIFAR_FS, CUB, FC100, OMNIGLOT, TIEREDIMAGENET
from support import SHARED, needs_shared

h5py = pytest.importorskip("h5py")

# Neither in alphabetical order, nor with a split's classes next to each other.
SPLITS = {"train": ["fox", "ant", "cat"], "val": ["eel", "bee"], "test": ["gnu", "dog"]}
EVERYONE = sorted(label for labels in SPLITS.values() for label in labels)
STANDARD = Dataset(
    "Animals", SPLITS, 32, 3, aliases={f"{label}, a beast": label for label in EVERYONE}
)
RANDOM = np.random.default_rng(0)
IMAGES = {label: RANDOM.integers(256, size=(3, 32, 32, 3), dtype=np.uint8) for label in EVERYONE}


def imported(source, standard=STANDARD):
    return import_path(source.parent / "store", "animals", source, standard)


def dump(file, value, protocol=2):
    file.write_bytes(pickle.dumps(value, protocol))


def png(pixels):
    Image.fromarray(pixels).save(encoded := BytesIO(), "png")
    return np.frombuffer(encoded.getvalue(), np.uint8)


def each_split(images=IMAGES, splits=SPLITS):
    """Its name, its classes, and its images and their labels in a shuffled order."""
    for split, classes in splits.items():
        pairs = [(pixels, label) for label in classes for pixels in images[label]]
        order = np.random.default_rng(1).permutation(len(pairs))
        yield split, classes, np.stack([pairs[n][0] for n in order]), [pairs[n][1] for n in order]


def save(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)
    return file


def folders(root):
    for split, _, images, labels in each_split():
        for number, label in enumerate(labels):
            save(root / split / label / f"{number}.png", images[number])


def bertinetto(root):
    (lists := root / "cifar100/splits/bertinetto").mkdir(parents=True)
    for split, classes, images, labels in each_split():
        (lists / f"{split}.txt").write_text("\r\n".join(classes) + "\n")
        for number, label in enumerate(labels):
            save(root / "cifar100/data" / label / f"{number}.png", images[number])


def easyfsl_lists(root):
    bertinetto(root)
    shutil.rmtree(root / "cifar100/splits")
    for split, classes in SPLITS.items():
        (root / f"{split}.json").write_text(json.dumps({"class_names": classes}))


def chen(root, images_in="images", written_in="/home/chen/CUB/images"):
    for (_, _, images, labels), stem in zip(each_split(), ("base", "val", "novel"), strict=True):
        names = [f"{label}_folder/{number}.png" for number, label in enumerate(labels)]
        for name, pixels in zip(names, images, strict=True):
            save(root / images_in / name, pixels)
        listed = {
            "label_names": EVERYONE,
            "image_names": [f"{written_in}/{name}" for name in names],
            "image_labels": [EVERYONE.index(label) for label in labels],
        }
        (root / f"{stem}.json").write_text(json.dumps(listed))


def chen_with_images_elsewhere(root):
    chen(root, root.parent / "elsewhere", root.parent / "elsewhere")


def ren_mini(root):
    for protocol, (split, classes, images, labels) in zip((0, 2, 5), each_split(), strict=True):
        rows = {c: [row for row, label in enumerate(labels) if label == c] for c in classes}
        name = f"mini-imagenet-cache-{split.replace('val', 'validation')}.pkl"
        dump(root / name, {"image_data": images, "class_dict": rows}, protocol)
    (root / "mini-imagenet-bookkeeping-train.pkl").write_text("learn2learn's, and not data")
    save(root / "figure.png", images[0])


def gidaris(root):
    numbers = {label: n for n, label in enumerate(c for split in SPLITS.values() for c in split)}
    for split, classes, images, labels in each_split():
        contents = {
            b"data": images,
            b"labels": [numbers[label] for label in labels],
            b"catname2label": {label: numbers[label] for label in classes},
        }
        stem = "miniImageNet_category_split_" + "train_phase_" * (split == "train")
        dump(root / f"{stem}{split}.pickle", contents, 4)
        for extra in ("val", "test") * (split == "train"):
            dump(root / f"{stem}{extra}.pickle", {**contents, b"data": 255 - images})


def tiered_labels(root):
    for split, classes, images, labels in each_split():
        contents = {
            "label_specific": np.array([classes.index(label) for label in labels], np.int32),
            "label_general": np.zeros(len(labels), np.int32),
            "label_specific_str": [f"{label}, a beast" for label in classes],
            "label_general_str": {0: "beasts"},
        }
        dump(root / f"{split}_labels.pkl", contents)
        yield split, images


def tiered_png(root):
    for split, images in tiered_labels(root):
        dump(root / f"{split}_images_png.pkl", [png(pixels)[:, None] for pixels in images])


def tiered_bgr(root):
    for split, images in tiered_labels(root):
        np.savez(root / f"{split}_images.npz", images=images[..., ::-1])


def ranked_npz(root):
    for split, classes, images, labels in each_split():
        targets = [sorted(classes).index(label) for label in labels]
        np.savez(root / f"few-shot-{split}.npz", features=images, targets=targets)


def cifar_numbered_npz(root):
    for split, _, images, labels in each_split():
        targets = [EVERYONE.index(label) for label in labels]
        np.savez_compressed(root / f"few-shot-{split}.npz", features=images, targets=targets)


def cifar_numbered_pickles(root):
    for split, _, images, labels in each_split():
        numbers = [np.int64(EVERYONE.index(label)) for label in labels]
        dump(root / f"FC100_{split}.pickle", {"data": images, "labels": numbers})


def original_cifar(root):
    (root := root / "cifar-100-python").mkdir()
    dump(root / "meta", {"fine_label_names": EVERYONE})
    for name, rows in (("train", [0, 1]), ("test", [2])):
        pairs = [(label, row) for row in rows for label in EVERYONE]
        batch = {
            "data": np.stack([IMAGES[c][row].transpose(2, 0, 1).ravel() for c, row in pairs]),
            "fine_labels": [EVERYONE.index(label) for label, _ in pairs],
            "filenames": [f"{label}{row}.png" for label, row in pairs],
        }
        dump(root / name, batch)


def torchmeta_pixels(root):
    for split, classes in SPLITS.items():
        (root / f"{split}_labels.json").write_text(json.dumps(classes))
        with h5py.File(root / f"{split}_data.hdf5", "w") as file:
            for label in classes:
                file[f"datasets/{label}"] = IMAGES[label]


def torchmeta_encoded(root):
    for split, classes in SPLITS.items():
        with h5py.File(root / f"{split}_data.hdf5", "w") as file:
            for label in classes:
                rows = file.create_dataset(f"datasets/{label}", (3,), h5py.vlen_dtype(np.uint8))
                for row, pixels in enumerate(IMAGES[label]):
                    rows[row] = png(pixels)


def torchmeta_cifar(root):
    with h5py.File(root / "data.hdf5", "w") as file:
        for label in EVERYONE:
            file[f"superclass{len(file) % 2}/{label}"] = IMAGES[label]


def plain_npz(root):
    for split, _, images, labels in each_split():
        np.savez(root / f"{split}.npz", images=images, labels=labels)


def plain_hdf5(root):
    for split, _, images, labels in each_split():
        with h5py.File(root / f"{split}.h5", "w") as file:
            file["images"], file["labels"] = images, labels


def written(folder, layout):
    (source := folder / layout.__name__).mkdir()
    layout(source)
    return source


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return imported(written(tmp_path_factory.mktemp("folders"), folders))


SELF_DESCRIBING = [
    *(folders, bertinetto, easyfsl_lists, chen, chen_with_images_elsewhere, ren_mini, gidaris),
    *(torchmeta_pixels, torchmeta_encoded, plain_npz, plain_hdf5),
]
OTHERWISE_NAMED = [tiered_png, tiered_bgr, ranked_npz, cifar_numbered_npz, cifar_numbered_pickles]


@pytest.mark.parametrize(
    "layout", [*SELF_DESCRIBING, *OTHERWISE_NAMED, original_cifar, torchmeta_cifar]
)
def test_every_layout_gives_the_same_store_under_a_standard_name(tmp_path, layout, expected):
    store = imported(written(tmp_path, layout), replace(STANDARD, read=FC100.read))
    assert store.index.fingerprint == expected.index.fingerprint
    assert np.array_equal(store.images, expected.images)


@pytest.mark.parametrize("layout", SELF_DESCRIBING)
def test_and_under_ones_own_name_if_it_names_classes_and_splits(tmp_path, layout, expected):
    store = imported(written(tmp_path, layout), standard=None)
    assert store.index.fingerprint == expected.index.fingerprint


def classes_of(store):
    """Each split's classes as sets of images, whatever their names."""
    return {
        name: {
            frozenset(map(bytes, store.images[start : start + count]))
            for start, count in zip(split.starts, split.counts, strict=True)
        }
        for name, split in store.splits.items()
    }


def test_the_folders_hold_what_was_written(expected):
    assert classes_of(expected) == {
        split: {frozenset(map(bytes, IMAGES[label])) for label in classes}
        for split, classes in SPLITS.items()
    }


@pytest.mark.parametrize("layout", OTHERWISE_NAMED)
def test_other_class_names_keep_the_classes_and_the_split(tmp_path, layout, expected):
    assert classes_of(imported(written(tmp_path, layout), None)) == classes_of(expected)


def test_numbers_that_prove_no_names_are_kept_with_a_warning(tmp_path, expected, capsys):
    (source := tmp_path / "source").mkdir()
    for split, classes, images, labels in each_split():
        dump(source / f"{split}_labels.pkl", {"labels": [classes.index(c) for c in labels]})
        np.savez(source / f"{split}_images.npz", images=images[..., ::-1])
    store = imported(source)
    assert "without naming them" in capsys.readouterr().err
    assert store.splits["val"].names == ["val/0", "val/1"]
    assert classes_of(store) == classes_of(expected)
    with pytest.raises(FewbenchError, match=r"has 60/20/20 classes in .*, but this copy has 3/2/2"):
        imported(source, FC100)


def test_packed_files_may_come_in_an_archive_or_alone(tmp_path, expected):
    archive = shutil.make_archive(tmp_path / "tiered", "gztar", written(tmp_path, tiered_png))
    for source in (tmp_path / archive, written(tmp_path, torchmeta_cifar) / "data.hdf5"):
        assert imported(source).index.fingerprint == expected.index.fingerprint


def test_omniglot_is_inverted_once_whichever_copy_it_is(tmp_path):
    splits = {split: [f"Greek/{label}" for label in labels] for split, labels in SPLITS.items()}
    standard = replace(OMNIGLOT, splits=splits, images_per_class=3)
    paper = {f"Greek/{label}": IMAGES[label][:, :28, :28, 0] > 60 for label in EVERYONE}
    ink = {label: np.where(white, 0, 255).astype(np.uint8) for label, white in paper.items()}
    for copy in ("torchmeta", "ren", "turned"):
        (tmp_path / copy).mkdir()
    with h5py.File(tmp_path / "torchmeta/data.hdf5", "w") as file:
        for label in ink:
            file[f"images_background/{label}"] = ink[label]
            for number, white in enumerate(paper[label]):
                save(tmp_path / "original/images_background" / label / f"{number}.png", white)
    for split, classes, images, labels in each_split(ink, splits):
        images, numbers = images[..., None], np.array([classes.index(c) for c in labels])
        plain = {"images": images, "labels": numbers, "label_str": classes}
        turned = {
            "images": np.concatenate([np.rot90(images, n + 1, (1, 2)) for n in range(4)]),
            "labels": np.concatenate([4 * numbers + n for n in range(4)]),
            "label_str": [f"{label}_{n}" for label in classes for n in range(4)],
        }
        dump(tmp_path / f"ren/{split}_vinyals.pkl", plain)
        dump(tmp_path / "ren/trainval_vinyals.pkl", plain)
        dump(tmp_path / f"turned/{split}_vinyals_aug90.pkl", turned)
    stores = [imported(tmp_path / c, standard) for c in ("original", "torchmeta", "ren", "turned")]
    assert len({store.index.fingerprint for store in stores}) == 1
    assert set(map(bytes, stores[-1].images)) == {bytes(i) for c in ink.values() for i in c}


def test_a_copy_with_another_total_is_refused(tmp_path):
    with pytest.raises(FewbenchError, match="has 22 images, but this copy has 21"):
        imported(written(tmp_path, folders), replace(STANDARD, images_per_class=None, images=22))


def test_two_datasets_in_one_folder_are_not_mixed(tmp_path):
    source = written(tmp_path, cifar_numbered_pickles)
    shutil.copy(source / "FC100_val.pickle", source / "CIFAR_FS_val.pickle")
    with pytest.raises(FewbenchError, match=r"found .*CIFAR_FS_val.pickle, .*FC100_val.pickle"):
        imported(source, standard=None)


ANTS = IMAGES["ant"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": ANTS, "y": [0, 1, 2]}, "expected one of image_data, .* but it holds x, y"),
        ({"images": ANTS, "labels": [0, 1]}, "3 images, but 2 labels"),
        ({"images": ANTS / 255, "labels": [0, 1, 2]}, "expected uint8 pixels, not float64"),
        ({"images": ANTS.transpose(0, 3, 1, 2), "labels": [0, 1, 2]}, r"not \(3, 32, 32\)"),
        ({"images": ANTS, "labels": np.eye(3)}, "a whole number or text as a label"),
        ({"images": ANTS, "labels": np.array([0, 1, print])}, "holds Python objects"),
        ({"images": np.asfortranarray(ANTS), "labels": [0, 1, 2]}, "Fortran order"),
        ({"images": ANTS, "labels": [0, 1, -1], "label_str": ["a", "b"]}, "classes, but not -1"),
    ],
)
def test_arrays_that_are_not_labelled_images_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(FewbenchError, match=f"mine.npz: .*{message}"):
        imported(tmp_path / "mine.npz", standard=None)


@pytest.mark.parametrize("name", ["a.npz", "a.pickle", "a.hdf5", "a.zip", "a.tgz"])
def test_a_web_page_saved_as_the_data_is_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text("<html>Quota exceeded</html>")
    with pytest.raises(FewbenchError, match=name):
        imported(tmp_path / name)


def link_to(file, other):
    file["ant"] = h5py.ExternalLink(other, "ant")


def store_in(file, other):
    file.create_dataset("ant", (1, 8, 8), "u1", external=[(other, 0, 64)])


def view_of(file, other):
    layout = h5py.VirtualLayout(ANTS.shape, "u1")
    layout[:] = h5py.VirtualSource(other, "ant", ANTS.shape)
    file.create_virtual_dataset("ant", layout)


@pytest.mark.parametrize("reach", [link_to, store_in, view_of])
def test_hdf5_cannot_reach_another_file(tmp_path, reach):
    with h5py.File(tmp_path / "other", "w") as other:
        other["ant"] = ANTS
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        reach(file, str(tmp_path / "other"))
    with pytest.raises(FewbenchError, match=r"data.hdf5: ant: .*another file"):
        imported(tmp_path / "data.hdf5", standard=None)


def test_without_h5py_the_message_names_the_extra(tmp_path, monkeypatch):
    source = written(tmp_path, torchmeta_pixels)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(FewbenchError, match=r"pip install 'fewbench\[hdf5\]'"):
        imported(source)


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_unpickles_as_it_does_with_pickle(tmp_path, protocol):
    arrays = [
        ANTS,
        ANTS.T,
        np.arange(3, dtype=">i4"),
        np.array(["a", "bé"]),
        np.array([1, "a"], "O"),
    ]
    dump(
        tmp_path / "a.pkl", {"arrays": arrays, "rest": [np.float32(0.5), (b"\xff", None)]}, protocol
    )
    found = read_pickle(tmp_path / "a.pkl")
    assert found["rest"] == [0.5, (b"\xff", None)]
    assert [array.tolist() for array in found["arrays"]] == [array.tolist() for array in arrays]


def test_an_array_pickled_by_python_2(tmp_path):
    (tmp_path / "a.pkl").write_bytes(
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\x07\xfftb."
    )
    assert read_pickle(tmp_path / "a.pkl").tolist() == [7, 255]


@needs_shared
@pytest.mark.parametrize(
    ("name", "dataset"), [("cifar-fs", CIFAR_FS), ("cub", CUB), ("tieredimagenet", TIEREDIMAGENET)]
)
def test_the_splits_are_the_published_ones(name, dataset):
    published = json.loads((SHARED / "splits.json").read_text())[name]
    for split, classes in dataset.splits.items():
        assert sorted(classes) == sorted(published[split])
    assert dataset.aliases == {words: wnid for wnid, words in published.get("names", {}).items()}
