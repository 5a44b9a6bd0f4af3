import gzip
import io

import nibabel
import nrrd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from classifier_core import limits
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image

#: Axial DICOM slices from inferior to superior: rows run to posterior, and columns to the left.
SLICES = np.random.default_rng(0).integers(-1000, 1000, (5, 12, 16)).astype(np.int16)
#: The affine of ``SLICES.T``, in RAS coordinates.
AFFINE = np.diag([-1.0, -1.0, 1.0, 1.0])


def decode_frames(data, max_frames=64):
    return np.array([frame.pixels for frame in decode_image(data, max_frames).frames])


def encode_nrrd(voxels, **header):
    nrrd.write(buffer := io.BytesIO(), voxels, header)
    return buffer.getvalue()


@pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("axes", ["LPS", "RAS", "SLA", "AIR"])
def test_nifti_slices_equal_dicom_slices_in_any_storage_order(image_type, axes):
    orientations = map(nibabel.orientations.axcodes2ornt, ("LPS", axes))
    transform = nibabel.orientations.ornt_transform(*orientations)
    data = image_type(SLICES.T, AFFINE).as_reoriented(transform).to_bytes()
    assert_array_equal(decode_frames(data), SLICES)
    assert_array_equal(decode_frames(gzip.compress(data), max_frames=1), SLICES[2:3])


def test_thick_sagittal_slices_stay_sagittal():
    affine = np.array([[0, 0, -4, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
    assert_array_equal(decode_frames(nibabel.Nifti1Image(SLICES.T, affine).to_bytes()), SLICES)


def test_nifti_scaling_is_applied_and_padding_is_skipped():
    image = nibabel.Nifti1Image(np.pad(SLICES, ((2, 3), (0, 0), (0, 0))).T, AFFINE)
    image.header.set_slope_inter(2, -7)
    assert_array_equal(decode_frames(image.to_bytes()), 2 * SLICES - 7)
    assert decode_image(image.to_bytes()).frame_numbers == [3, 4, 5, 6, 7]


def test_the_fourth_nifti_axis_is_time_and_the_fifth_is_channels():
    voxels = np.stack([SLICES.T, SLICES.T + 1], axis=-1)
    frames = decode_frames(nibabel.Nifti1Image(voxels, AFFINE).to_bytes())
    assert_array_equal(frames, np.concatenate([SLICES, SLICES + 1]))
    frames = decode_frames(nibabel.Nifti1Image(voxels[:, :, :, None], AFFINE).to_bytes())
    assert_array_equal(frames[..., 1], SLICES + 1)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_nrrd_slices_follow_the_space_directions(encoding):
    header = {"space": "left-posterior-superior", "space directions": np.diag([1, -1, 1])}
    data = encode_nrrd(SLICES.T[:, ::-1], encoding=encoding, **header)
    assert_array_equal(decode_frames(data), SLICES)


def test_an_nrrd_colour_axis_is_channels():
    colours = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    data = encode_nrrd(colours.T, kinds=["RGB-color", "domain", "domain"])
    assert_array_equal(decode_frames(data), [colours])


def test_an_nrrd_header_cannot_name_another_file(tmp_path):
    (tmp_path / "raw").write_bytes(bytes(range(256)))
    header = "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 16 16\nencoding: raw\n"
    with pytest.raises(UnreadableImageError, match="separate data file"):
        decode_image(f"{header}data file: {tmp_path / 'raw'}\n\n".encode())


def test_truncated_and_oversized_volumes_are_refused(monkeypatch):
    nifti = nibabel.Nifti1Image(SLICES.T, AFFINE).to_bytes()
    compressed = gzip.compress(nifti), encode_nrrd(SLICES.T, encoding="gzip")
    for data in (nifti, *compressed):
        with pytest.raises(UnreadableImageError, match="damaged"):
            decode_image(data[:-20])
    monkeypatch.setattr(limits, "MAX_ARRAY_BYTES", 1_000)
    for data in compressed:
        with pytest.raises(UnreadableImageError, match="over the limit"):
            decode_image(data)


def test_a_lone_gzipped_volume_is_no_archive(factory):
    data = gzip.compress(nibabel.Nifti1Image(SLICES.T, AFFINE).to_bytes())
    assert len(factory.read_dataset(factory.write_tree({"upload": data}) / "upload").items) == 5
