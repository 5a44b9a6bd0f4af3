import io

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pydicom import uid

from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image
from tests.core.file_helpers import encode_tiff

STAINS = np.random.default_rng(0).integers(0, 256, (32, 40, 7), np.uint8)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channel_count", [2, 4, 5, 7])
def test_channels_in_the_last_axis_are_one_image(dtype, channel_count):
    pixels = STAINS[..., :channel_count].astype(dtype)
    [frame] = decode_image(
        encode_tiff(pixels, photometric="rgb" if channel_count == 4 else None)
    ).frames
    assert_array_equal(frame.pixels[..., :channel_count], pixels)


def test_a_fourth_channel_is_alpha_only_if_it_looks_like_transparency(factory):
    stains, cut_out = STAINS[..., :4], STAINS[..., :4].copy()
    cut_out[:8, :, 3], cut_out[8:, :, 3] = 0, 255
    for encode in (factory.encode_image, lambda pixels: encode_tiff(pixels, photometric="rgb")):
        assert_array_equal(decode_image(encode(stains)).frames[0].pixels, stains)
        blended = decode_image(encode(cut_out)).frames[0].pixels
        assert not blended[:8].any()
        assert_array_equal(blended[8:], stains[8:, :, :3])


@pytest.mark.parametrize("naming", ["OME", "description", "none"])
def test_only_the_scanned_region_of_a_slide_is_decoded(naming):
    tissue = STAINS[..., :3]
    with tifffile.TiffWriter(buffer := io.BytesIO(), ome=naming != "description") as slide:
        slide.write(tissue, subifds=int(naming == "none"))
        if naming == "none":
            slide.write(tissue[::2, ::2], subfiletype=1)
        for name, side in (("label", 20), ("macro", 27)):
            options = {
                "OME": {"metadata": {"Name": f"{name} image"}},
                "description": {"description": f"Scanner\n{name} {side}x{side}"},
                "none": {},
            }
            slide.write(tissue[:side, :side], **options[naming])
    [frame] = decode_image(buffer.getvalue()).frames
    assert_array_equal(frame.pixels, tissue)


def test_a_dicom_slide_label_is_refused(factory):
    data = factory.encode_dicom(
        factory.generate_noise(),
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"],
    )
    with pytest.raises(UnreadableImageError, match="never stored"):
        decode_image(data)


def build_ome_files(name, planes):
    """Return a file for each plane of ``planes``, which has the axes Z, C, Y and X."""
    depth, channel_count, height, width = planes.shape
    uuids = {(z, c): f"urn:uuid:{name}-{z}-{c}" for z, c in np.ndindex(depth, channel_count)}
    blocks = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" IFD="0"><UUID>{uuid}</UUID></TiffData>'
        for (z, c), uuid in uuids.items()
    )
    image = (
        f'<Image><Pixels DimensionOrder="XYCZT" SizeX="{width}" SizeY="{height}" SizeT="1" '
        f'SizeC="{channel_count}" SizeZ="{depth}">{blocks}</Pixels></Image>'
    )
    return {
        f"{name}_Z{z}_C{c}.ome.tif": encode_tiff(
            planes[z, c], description=f'<OME UUID="{uuid}">{image}</OME>', metadata=None
        )
        for (z, c), uuid in uuids.items()
    }


def test_the_files_of_an_ome_image_give_its_planes_in_one_fold(factory):
    stacks = factory.generator.integers(1, 256, (2, 3, 4, 16, 16), np.uint8)
    dataset = factory.read_dataset(
        build_ome_files("a/s", stacks[0]) | build_ome_files("b/t", stacks[1])
    )
    items = sorted(dataset.items, key=lambda item: item.file)
    assert [item.file for item in items[:3]] == [f"a/s_Z{z}.ome.tif" for z in range(3)]
    pixels = [dataset.store.load_image(item.digest).pixels for item in items]
    assert_array_equal(pixels, np.moveaxis(stacks, 2, -1).reshape(6, 16, 16, 4))
    assert len({item.study for item in items[:3]}) == 1 < len({item.study for item in items})
