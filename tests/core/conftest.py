import io
import itertools
import zipfile

import numpy as np
import pytest
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

from classifier_core.datasets import Choices, PixelStore, read_dataset


class FileFactory:
    """Builders of small files. Every noise image differs from all the others."""

    def __init__(self, directory):
        self.directory = directory
        self.generator = np.random.default_rng(0)
        self.numbers = itertools.count()

    def generate_noise(self, height=32, width=32):
        return self.generator.integers(0, 256, (height, width), dtype=np.uint8)

    def encode_image(self, pixels=None, kind="PNG", **options):
        pixels = self.generate_noise() if pixels is None else pixels
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
        buffer = io.BytesIO()
        image.save(buffer, kind, **options)
        return buffer.getvalue()

    def encode_images(self, *names):
        return {name: self.encode_image() for name in names}

    def encode_two_classes(self, prefix=""):
        """Classes a and b, each with 1.png to 6.png."""
        return self.encode_images(*(f"{prefix}{c}/{n}.png" for c in "ab" for n in range(1, 7)))

    def allocate_path(self, suffix=""):
        return self.directory / f"{next(self.numbers)}{suffix}"

    def write_zip(self, files, method=zipfile.ZIP_STORED):
        path = self.allocate_path(".zip")
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path

    def write_tree(self, files):
        root = self.allocate_path()
        for name, data in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return root

    def read_dataset(self, source, labels=None, **choices):
        source = self.write_zip(source) if isinstance(source, dict) else source
        store = PixelStore(self.directory / "pixels")
        return read_dataset(source, store, labels=labels, choices=Choices(**choices))

    def encode_dicom(self, pixels, photometric="MONOCHROME2", bits=8, edit=None, **tags):
        header = Dataset()
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.SOPClassUID = SecondaryCaptureImageStorage
        header.set_pixel_data(pixels, photometric, bits)
        for name, value in tags.items():
            setattr(header, name, value)
        if edit:
            edit(header)
        buffer = io.BytesIO()
        header.save_as(buffer, enforce_file_format=True)
        return buffer.getvalue()


@pytest.fixture
def factory(tmp_path):
    return FileFactory(tmp_path)


@pytest.fixture(scope="session")
def fetal_planes(shared, tmp_path_factory):
    store = PixelStore(tmp_path_factory.mktemp("fetal-planes"))
    return read_dataset(shared / "data" / "fetal-planes.zip", store)


@pytest.fixture
def find_issue():
    """A function that returns a dataset's first audit issue of a given kind, or None."""
    return lambda dataset, kind: next((f for f in dataset.audit_issues if f.kind == kind), None)
