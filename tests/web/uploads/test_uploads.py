import tarfile
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import Http404
from django.urls import reverse
from django.utils import timezone

from tests.web.dataset_helpers import build_two_class_files, list_files, start_import, upload_bytes
from webapp.uploads import services
from webapp.uploads.models import Upload
from webapp.uploads.work import delete_abandoned_uploads


def begin_upload(client, size=10, fingerprint="f", name="cells.zip"):
    description = {"name": name, "size": size, "fingerprint": fingerprint}
    return client.post(reverse("uploads:begin"), description).json()


def put_chunk(client, upload, offset, data):
    return client.put(f"{upload['url']}?offset={offset}", data)


def test_an_interrupted_upload_resumes_where_it_stopped(client, researcher):
    put_chunk(client, begin_upload(client), 0, b"0123")
    resumed = begin_upload(client)
    assert resumed["received"] == 4
    put_chunk(client, resumed, 4, b"456789")
    assert services.claim_upload(researcher, resumed["id"]).path.read_bytes() == b"0123456789"


def test_other_files_of_the_same_size_start_a_new_upload(client):
    put_chunk(client, begin_upload(client), 0, b"0123")
    assert begin_upload(client, fingerprint="other")["received"] == 0


@pytest.mark.parametrize("offset", [0, 7])
def test_a_repeated_or_early_chunk_changes_nothing_and_returns_the_offset(client, offset):
    upload = begin_upload(client)
    put_chunk(client, upload, 0, b"0123")
    assert put_chunk(client, upload, offset, b"xx").json()["received"] == 4
    assert Upload.objects.get().path.read_bytes() == b"0123"


def test_more_bytes_than_announced_are_refused(client):
    assert "announced" in put_chunk(client, begin_upload(client), 0, b"x" * 11).json()["error"]


def test_an_upload_over_the_limit_is_refused_before_any_byte_is_sent(client, settings, data_dir):
    settings.MAX_UPLOAD_BYTES = 2**20
    assert "the limit is 0.001 GB" in begin_upload(client, size=2**21)["error"]
    assert list_files(data_dir) == []


def test_an_upload_larger_than_the_free_disk_is_refused(client, settings):
    settings.MAX_UPLOAD_BYTES = 2**62
    assert "no room" in begin_upload(client, size=2**60)["error"]


def test_the_name_is_never_used_as_a_path(client, data_dir):
    begin_upload(client, name="../../outside.zip")
    assert list_files(data_dir.parent) == [data_dir / "uploads" / Upload.objects.get().id.hex]


def test_cancelling_deletes_the_bytes(client, data_dir):
    upload = begin_upload(client)
    put_chunk(client, upload, 0, b"0123")
    client.delete(upload["url"])
    assert list_files(data_dir) == []


def test_an_upload_is_claimed_once_when_complete_and_by_its_owner(
    client, client_for, researcher, other_researcher
):
    unfinished = begin_upload(client, fingerprint="unfinished")
    assert put_chunk(client_for(other_researcher), unfinished, 0, b"0").status_code == 404
    finished = upload_bytes(client, b"bytes")
    refused = [(researcher, unfinished["id"]), (other_researcher, finished), (researcher, "junk")]
    for user, upload_id in refused:
        with pytest.raises(Http404):
            services.claim_upload(user, upload_id)
    services.claim_upload(researcher, finished)
    with pytest.raises(Http404):
        services.claim_upload(researcher, finished)


def test_a_user_keeps_only_a_few_unfinished_uploads(client, data_dir):
    for number in range(services.MAX_UNFINISHED_PER_USER + 3):
        begin_upload(client, fingerprint=str(number))
    assert len(list_files(data_dir)) == services.MAX_UNFINISHED_PER_USER


def test_abandoned_uploads_are_deleted_but_a_queued_one_is_not(client, data_dir):
    waiting = start_import(client, build_two_class_files(2)).upload
    begin_upload(client)
    Upload.objects.update(touched_at=timezone.now() - timedelta(days=1))
    delete_abandoned_uploads()
    assert list_files(data_dir) == [waiting.path]


def test_the_files_of_one_request_are_kept_as_one_archive(researcher):
    files = [SimpleUploadedFile("cells.zip", b"zip"), SimpleUploadedFile("labels.csv", b"table")]
    with tarfile.open(services.store_files(researcher, files).path) as archive:
        contents = {member.name: archive.extractfile(member).read() for member in archive}
    assert contents == {"cells.zip": b"zip", "labels.csv": b"table"}
