import codecs
import io
import re
import zipfile

from django.urls import reverse

from classifier_core.runs import RunSettings
from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import build_two_class_files, get_page, import_dataset
from tests.web.erasure.conftest import confirm_erasure, find_text  # noqa: F401
from webapp.audit.models import Event
from webapp.runs.services.training import start_run


def read_file(client, run, path):
    return get_page(client, "runs:paper_protocol_file", run.pk, path).content


def test_the_tab_leads_with_validation_and_each_of_its_links_opens(client, run):
    report, text = run.read_report(), get_page(client, "runs:paper_protocol", run.pk).text
    headline = re.search(r'class="huge">(.*?)<', text)[1]
    assert headline == f"{report.validation.balanced_accuracy:.1%}"
    links = set(re.findall(r'"(/runs/\d+/paper-protocol/[^"]+)"', text))
    assert {link.rpartition(".")[2] for link in links} == {"csv", "svg", "png"}
    assert {client.get(link).status_code for link in links} == {200}
    assert Event.objects.filter(action="run.exported").count() == 1
    missing = reverse("runs:paper_protocol_file", args=[run.pk, "tables/missing.csv"])
    assert client.get(missing).status_code == 404


def test_the_tab_the_api_and_the_download_give_the_same_files(client, researcher, run, run_jobs):
    client.post(reverse("runs:prepare", args=[run.pk, "result.zip"]))
    run_jobs()
    download = get_page(client, "runs:file", run.pk, "result.zip").getvalue()
    api, url = create_api_client(researcher), f"/api/v1/runs/{run.pk}/paper-protocol"
    results = api.get(url).json()
    assert results["paper_protocol"]["confusion"] == run.read_report().paper_protocol.confusion
    with zipfile.ZipFile(io.BytesIO(download)) as archive:
        names = {name for name in archive.namelist() if name.startswith("paper-protocol/")}
        assert names == {f"paper-protocol/{path}" for path in results["files"]}
        for path in ("predictions.csv", "tables/scores-by-class.csv", "figures/roc-curves.svg"):
            expected = archive.read(f"paper-protocol/{path}")
            expected = expected.removeprefix(codecs.BOM_UTF8)
            assert api.get(f"{url}/{path}").content == expected
            mark = codecs.BOM_UTF8 if path.endswith(".csv") else b""
            assert read_file(client, run, path) == mark + expected


def test_the_api_refuses_unfinished_runs_and_other_users(researcher, other_researcher, dataset):
    run = start_run(researcher, dataset, RunSettings(folds=2))
    for suffix in ("", "/predictions.csv"):
        url = f"/api/v1/runs/{run.pk}/paper-protocol{suffix}"
        assert create_api_client(researcher).get(url).status_code == 409
        assert create_api_client(other_researcher).get(url).status_code == 404


def test_erasure_leaves_no_name_in_the_files(
    client,
    run_jobs,
    train,
    confirm_erasure,  # noqa: F811
    find_text,  # noqa: F811
):
    files = build_two_class_files()
    name, label, _, *others = files["labels.csv"].decode().splitlines()[1].split(",")
    lines = files["labels.csv"].decode().splitlines()
    lines[1] = ",".join([name, label, "Quixley", *others])
    dataset = import_dataset(client, run_jobs, files | {"labels.csv": "\n".join(lines).encode()})
    run = train(dataset)
    assert b"Quixley" in read_file(client, run, "predictions.csv")
    client.post(reverse("runs:prepare", args=[run.pk, "result.zip"]))
    run_jobs()
    assert any("paper-protocol/predictions.csv" in path for path in find_text("Quixley"))

    confirm_erasure(dataset, "patient", patient="Quixley")
    run_jobs()
    assert find_text("Quixley") == []
    url = reverse("runs:paper_protocol_file", args=[run.pk, "predictions.csv"])
    assert client.get(url).status_code == 404
