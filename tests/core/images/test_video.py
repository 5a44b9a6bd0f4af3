import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from classifier_core import limits
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image

cv2 = pytest.importorskip("cv2", reason="needs the video extra")


def encode_clip(path, codec, frame_count):
    """Return a red clip whose frames show their index in binary, as ten white or black bars."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (160, 32))
    for index in range(frame_count):
        frame = np.zeros((32, 160, 3), np.uint8)
        frame[:16] = np.repeat(255 * (index >> np.arange(10) & 1), 16)[:, None]
        frame[16:, :, 2] = 255
        writer.write(frame)
    writer.release()
    return path.read_bytes()


def read_index(frame):
    return int((frame.pixels[8, 8::16, 1] > 127) @ (1 << np.arange(10)))


@pytest.mark.parametrize(
    ("extension", "codec"),
    [("mp4", "mp4v"), ("mov", "mp4v"), ("avi", "MJPG"), ("mkv", "FFV1"), ("mpg", "mpg2")],
)
def test_a_clip_gives_evenly_spaced_frames_in_rgb(tmp_path, extension, codec):
    decoded = decode_image(encode_clip(tmp_path / f"clip.{extension}", codec, 40), max_frames=4)
    assert (decoded.frame_count, decoded.frame_numbers) == (40, [6, 16, 26, 36])
    assert list(map(read_index, decoded.frames)) == [5, 15, 25, 35]
    np.testing.assert_allclose(decoded.frames[0].pixels[26, 80], [255, 0, 0], atol=12)


def test_seeking_finds_the_middle_frame_of_a_long_clip(tmp_path):
    decoded = decode_image(encode_clip(tmp_path / "clip.mp4", "mp4v", 700), max_frames=1)
    assert read_index(decoded.frames[0]) == 350


@pytest.mark.parametrize(("extension", "codec"), [("m2v", "mpg2"), ("ts", "mpg2"), ("mp4", "mp4v")])
def test_mpeg_in_dicom_is_read_from_all_its_fragments(factory, tmp_path, extension, codec):
    stream = encode_clip(tmp_path / f"clip.{extension}", codec, 20)

    def embed_stream(header):
        header.file_meta.TransferSyntaxUID = uid.MPEG2MPMLF
        header.PixelData = encapsulate([stream], fragments_per_frame=3, has_bot=False)
        header["PixelData"].is_undefined_length = True

    data = factory.encode_dicom(factory.generate_noise(), edit=embed_stream, PatientID="P7")
    decoded = decode_image(data, max_frames=2)
    assert (list(map(read_index, decoded.frames)), decoded.patient_id) == ([5, 15], "P7")


@pytest.mark.parametrize(("extension", "codec"), [("mp4", "mp4v"), ("avi", "MJPG")])
def test_a_truncated_clip_is_refused(tmp_path, extension, codec):
    data = encode_clip(tmp_path / f"clip.{extension}", codec, 100)
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode_image(data[: len(data) * 2 // 3])


def test_a_clip_over_the_frame_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIDEO_FRAMES", 9)
    with pytest.raises(UnreadableImageError, match="limit of 9 frames"):
        decode_image(encode_clip(tmp_path / "clip.avi", "MJPG", 10))


def test_a_table_labels_all_frames_of_a_clip(factory, tmp_path):
    files = {f"c{n}.mp4": encode_clip(tmp_path / "clip.mp4", "mp4v", 2 + n) for n in (1, 2)}
    dataset = factory.read_dataset(files | {"t.csv": "file,label\nc1,a\nc2,b\n"})
    assert dataset.class_counts == {"a": 3, "b": 4}
