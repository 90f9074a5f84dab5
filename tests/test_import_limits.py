"""Files that ask for too much, or reach too far; and how much memory an ordinary import takes."""

import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from fewbench import FewbenchError, read_pickle
from fewbench.data import decoding, limits
from fewbench.data.importer import Choices, import_path
from support import write_classes

h5py = pytest.importorskip("h5py")


def imported(source, **choices):
    return import_path(source.parent / "store", "mine", source, None, Choices(**choices))


def png_that_claims(width, height):
    def write(folder):
        Image.new("RGB", (1, 1)).save(small := BytesIO(), "png")
        png = small.getvalue()
        header = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + png[24:29]
        (folder / "a").mkdir()
        (folder / "a/big.png").write_bytes(
            png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]
        )

    return write


def zip_that_claims_gigabytes(folder, name="big.zip"):
    with zipfile.ZipFile(folder / name, "w") as archive:
        archive.writestr("images.npy", "")
        archive.filelist[0].file_size = 3 << 30


def zip_that_claims_millions(folder):
    end = b"PK\x06\x06" + (44).to_bytes(8, "little") + bytes(12)
    (folder / "many.zip").write_bytes(end + (3_000_000).to_bytes(8, "little") * 2 + bytes(58))


def zip_of_bzip2(folder):
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a/a.png", "")


def tar_that_claims_gigabytes(kind):
    def write(folder):
        header = tarfile.TarInfo("a/big.png")
        header.size, header.type = 3 << 30, kind
        (folder / "big.tar").write_bytes(header.tobuf())

    return write


def npz_that_claims(shape):
    def write(folder):
        with (
            zipfile.ZipFile(folder / "a.npz", "w") as archive,
            archive.open("data.npy", "w") as npy,
        ):
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(npy, header)

    return write


def hdf5_that_claims(shape, **options):
    def write(folder):
        with h5py.File(folder / "data.hdf5", "w") as file:
            file.create_dataset("a", shape, "u1", **options)

    return write


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def pickle_of(value):
    content = value if isinstance(value, bytes) else pickle.dumps(value, 2)
    return lambda folder: (folder / "a.pkl").write_bytes(content)


def array_with(shape, dtype, data):
    return Call(*np.empty(0).__reduce__()[:2], (1, shape, np.dtype(dtype), False, data))


def pickle_of_gigabytes(folder):
    with (folder / "a.pkl").open("wb") as file:
        file.truncate(17 << 30)


SHARED_BYTES, SHARED_ROWS = bytes(100_000), [0] * 2_000
GREEDY = [
    (
        png_that_claims(13_000, 13_000),
        "big.png: .*13,000 × 13,000 pixels; the limit is 150,000,000",
    ),
    (png_that_claims(60_000, 60_000), "big.png: .*too many pixels; the limit is 150,000,000"),
    (png_that_claims(1, 70_000), "big.png: .*65,535 a side"),
    (png_that_claims(12_000, 12_000), "big.png: .*not enough memory"),
    (zip_that_claims_gigabytes, "big.zip: .*expands past 1 GiB"),
    (zip_that_claims_millions, "many.zip: .*limit of 2,000,000 entries"),
    (zip_of_bzip2, "another method than deflate"),
    (tar_that_claims_gigabytes(tarfile.REGTYPE), "big.tar: .*expands past 1 GiB"),
    (tar_that_claims_gigabytes(tarfile.GNUTYPE_LONGNAME), "big.tar: .*header claims 3,221,225,472"),
    (lambda folder: zip_that_claims_gigabytes(folder, "a.npz"), "a.npz: .*expands past 1 GiB"),
    (npz_that_claims((10**6, 999, 999)), "a.npz: .*too short for its shape"),
    (npz_that_claims((10**12, 0)), "a.npz: .*limit of 2,000,000 entries"),
    (hdf5_that_claims((10**6, 999, 999)), "data.hdf5: .*expands past 1 GiB"),
    (hdf5_that_claims((1, 8, 8), chunks=(2**25, 8, 8), maxshape=(None, 8, 8)), "expands past"),
    (hdf5_that_claims((1, 20_000, 20_000)), "data.hdf5: .*20,000 × 20,000 pixels"),
    (pickle_of_gigabytes, "a.pkl: .*limit of 16 GiB"),
    (pickle_of(Call(np.ndarray, ((10**11,), "u1"))), "a.pkl: not a pickle of data"),
    (pickle_of(array_with((10**10,), "O", [])), "a.pkl: .*8 times its size"),
    (pickle_of(array_with((99,), "O", [1])), "a.pkl: .*shape does not fit"),
    (pickle_of([array_with((10**5,), "u1", SHARED_BYTES) for _ in range(99)]), "8 times its size"),
    (pickle_of(b"})" + b"2\x86" * 60 + b"Ns."), "a.pkl: .*8 times its size"),
    (pickle_of(b"\x80\x02Nr\xff\xff\xff\x7f."), "a.pkl: expected a dict"),
    (
        pickle_of({"data": [], "class_dict": dict.fromkeys(range(2_000), SHARED_ROWS)}),
        "a.pkl: .*limit of 2,000,000 entries",
    ),
]
UNDER_A_CAP = """
import resource, sys, pathlib, h5py, psutil
from fewbench.data.importer import FewbenchError, import_path
cap = psutil.Process().memory_info().vms + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for folder in map(pathlib.Path, sys.argv[1:]):
    try:
        print(import_path(folder.parent / "store", "mine", folder, None))
    except FewbenchError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_what_asks_for_too_much_is_refused_with_200_mb_to_spare(tmp_path):
    folders = [tmp_path / str(number) for number in range(len(GREEDY))]
    for folder, (write, _) in zip(folders, GREEDY, strict=True):
        folder.mkdir()
        write(folder)
    command = [sys.executable, "-c", UNDER_A_CAP, *folders]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    for line, (_, message) in zip(result.stdout.splitlines(), GREEDY, strict=True):
        assert re.search(message, line), line
    assert "Warning" not in result.stderr
    assert not [
        file for file in tmp_path.glob("store/**/*") if file.is_file() and file.stat().st_size
    ]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_ENTRIES", 20, "limit of 20 entries"), ("MAX_EXPANDED", 20 * 4096, "expands past")],
)
def test_small_files_add_up(tmp_path, monkeypatch, kind, limit, value, message):
    source = write_classes(tmp_path / "source", ["a"], count=21)
    archive = tmp_path / shutil.make_archive(source, kind, source)
    assert imported(archive).index.images == 21
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(FewbenchError, match=message):
        imported(archive)


def test_a_pickle_takes_only_so_many_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PICKLE_STEPS", 100)
    pickle_of(b"]" * 101 + b".")(tmp_path)
    with pytest.raises(FewbenchError, match="limit of 100 steps"):
        read_pickle(tmp_path / "a.pkl")


def write_tar(file, members):
    """A member is a name and its bytes, or a name, a kind of link and its target."""
    with tarfile.open(file, "w") as archive:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 2:
                info.type, info.linkname = rest
                archive.addfile(info)
            else:
                info.size = len(rest[0])
                archive.addfile(info, BytesIO(rest[0]))
    return file


@pytest.mark.parametrize(
    "members",
    [
        [("a/../../../mine.txt", b"x")],
        [("a", tarfile.SYMTYPE, "../.."), ("a/mine.txt", b"x")],
        [("a", tarfile.SYMTYPE, "{outside}"), ("a/mine.txt", b"x")],
        [("a", tarfile.LNKTYPE, "../../mine.txt"), ("a", b"x")],
        # Here `..` leads further up than it seems to, as a/b/up is the top folder.
        [
            ("a/b/up", tarfile.SYMTYPE, "../.."),
            ("a/b/up/out", tarfile.SYMTYPE, "../.."),
            ("out/mine.txt", b"x"),
        ],
        [("{outside}/mine.txt", b"x")],
    ],
)
def test_a_tar_file_cannot_write_outside_its_folder(tmp_path, members):
    (tmp_path / "mine.txt").write_text("mine")
    members = [[p.format(outside=tmp_path) if type(p) is str else p for p in m] for m in members]
    with pytest.raises(FewbenchError):
        imported(write_tar(tmp_path / "a.tar", members))
    assert (tmp_path / "mine.txt").read_text() == "mine"
    assert not list((tmp_path / "store").iterdir())


@pytest.mark.parametrize("name", ["../../escaped.png", "..\\..\\escaped.png"])
def test_nor_can_a_zip_file(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(FewbenchError, match="leads out of the archive's folder"):
        imported(tmp_path / "a.zip")
    assert not list(tmp_path.rglob("*escaped.png"))


def test_links_within_an_archive_work(tmp_path):
    pngs = sorted(write_classes(tmp_path, ["a"], count=3).glob("a/*"))
    files = [
        (name, png.read_bytes()) for name, png in zip(("a/0.png", "a/x", "a/y"), pngs, strict=True)
    ]
    links = [("a/1.png", tarfile.SYMTYPE, "x"), ("a/2.png", tarfile.LNKTYPE, "a/y")]
    assert imported(write_tar(tmp_path / "a.tar", [*files, *links])).index.images == 3


def test_postscript_is_never_run(tmp_path):
    (tmp_path / "source/a").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "source/a/a.png", "eps")
    with pytest.raises(FewbenchError, match=r"a.png: .*PostScript"):
        imported(tmp_path / "source")


def in_one_folder(path, images):
    (path / "a").mkdir(parents=True)
    for number, pixels in enumerate(images):
        Image.fromarray(pixels).save(path / f"a/{number}.bmp")
    return path


def in_npz(path, images):
    np.savez(path, images=images, labels=[0] * len(images))
    return path.with_suffix(".npz")


@pytest.mark.parametrize("write", [in_one_folder, in_npz])
def test_ten_times_the_images_of_one_class_take_about_the_same_memory(tmp_path, write, monkeypatch):
    monkeypatch.setattr(decoding, "SECONDS_BEFORE_HELPERS", 1e9)
    peaks = []
    for count in (20, 200):
        images = np.random.default_rng(0).integers(256, size=(count, 128, 128), dtype=np.uint8)
        source = write(tmp_path / str(count), images)
        tracemalloc.start()
        imported(source, size=128)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 10 * 128 * 128 * 3  # ten of the 180 more images
