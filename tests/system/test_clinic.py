"""The clinic's side, through a real site, real workers and a browser."""

import base64
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.system.accessibility import check_accessible

pytestmark = pytest.mark.server
API_PAGE = Path(__file__).parents[2] / "docs" / "api.md"
RELEASED_MODEL = Path(__file__).parents[1] / "core/models/releases/format-1/mscs-with-finder.zip"

DISPATCH_FILES_SCRIPT = """([kind, files]) => {
  const transfer = new DataTransfer();
  for (const [name, data] of files) {
    transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
  }
  const options = { bubbles: true, clipboardData: transfer, dataTransfer: transfer };
  document.body.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


def dispatch_files(page, kind, *paths):
    files = [(path.name, base64.b64encode(path.read_bytes()).decode()) for path in paths]
    page.evaluate(DISPATCH_FILES_SCRIPT, [kind, files])


def read_docs_example(language):
    return re.search(rf"```{language}\n(.*?)```", API_PAGE.read_text("utf-8"), re.DOTALL)[1]


@pytest.fixture(scope="module")
def clinic(site, example):
    admin, clinician = site.add_user("admin"), site.add_user("clinician")
    dataset = site.create_and_wait(
        admin, "datasets", form={"file": example.archive, "name": "Clinic"}
    )
    run = site.create_and_wait(
        admin, "runs", {"dataset": dataset["id"], "folds": 4, "paper_folds": 2}
    )
    model = site.call_api(admin, f"models/{run['model']}/approve", {})
    variables = {"SITE": site.url, "TOKEN": clinician.token, "MODEL": model["name"]}
    return SimpleNamespace(
        admin=admin,
        clinician=clinician,
        model=model,
        home=f"/cases/?model={model['id']}",
        environment={**os.environ, **variables, "no_proxy": "127.0.0.1"},
    )


@pytest.mark.browser
def test_one_image_gets_the_same_probabilities_everywhere(
    site, clinic, example, page, sign_in, tmp_path
):
    image, admin, model = tmp_path / "oblong.png", clinic.admin, clinic.model["id"]
    with Image.open(example.image) as cell:
        cell.crop((0, 1, cell.width, cell.height - 2)).save(image)

    def predict_by_api(model):
        return site.create_and_wait(admin, "predictions", form={"model": model, "image": image})

    expected = predict_by_api(model)["probabilities"]
    assert sum(expected.values()) == pytest.approx(1)
    probabilities = {}

    sign_in(admin)
    page.goto(clinic.home)
    page.get_by_label("Choose an image").set_input_files(image)
    page.get_by_role("button", name="Classify").click()
    page.get_by_text("How far to trust it").wait_for()
    probabilities["page"] = site.call_api(admin, f"predictions/{page.url.split('/')[-2]}")[
        "probabilities"
    ]
    page.get_by_text("The most similar training images").wait_for()

    page.goto(clinic.home)
    dispatch_files(page, "drop", image, *sorted(example.image.parent.glob("*.png"))[:8])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as table:
        row = next(row for row in csv.DictReader(table) if row["file"] == image.name)
    probabilities["batch"] = {name: float(row[f"p_{name}"]) for name in expected}
    check_accessible(page)

    page.goto(f"/models/{model}/")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(exported := tmp_path / "exported.zip")
    (prediction,) = json.loads(site.run_command("predict", exported, image, "--json"))
    probabilities["command line"] = prediction["probabilities"]

    page.goto("/models/import/")
    page.get_by_label("Model file").set_input_files(exported)
    page.get_by_role("button", name="Import").click()
    page.get_by_text("passed its self-check").wait_for()
    probabilities["imported"] = predict_by_api(page.url.split("/")[-2])["probabilities"]
    check_accessible(page)

    assert probabilities == dict.fromkeys(probabilities, pytest.approx(expected, rel=1e-4))


@pytest.mark.browser
def test_a_clinician_pastes_crops_confirms_and_prints(
    site, clinic, example, page, sign_in, tmp_path
):
    with Image.open(example.image) as cell:
        photo = Image.new(cell.mode, (2 * cell.width, cell.height), "white")
        photo.paste(cell, (cell.width, 0))
    photo.save(tiff := tmp_path / "photo.tif")
    (notes := tmp_path / "notes.png").write_text("No image")

    # An earlier image of the specimen adds its summary to the report.
    earlier = {"model": clinic.model["id"], "image": example.image, "reference": "U-17"}
    site.create_and_wait(clinic.clinician, "predictions", form=earlier)

    sign_in(clinic.clinician)
    page.goto(clinic.home)
    dispatch_files(page, "drop", notes)
    page.get_by_text("is not a PNG").wait_for()
    check_accessible(page)
    dispatch_files(page, "paste", tiff)
    canvas = page.get_by_role("img", name="The image to classify")
    canvas.hover()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 0.1)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 9, box["y"] + box["height"] + 9)
    page.mouse.up()
    check_accessible(page)
    page.get_by_label("Case reference").fill("U-17")
    page.keyboard.press("Enter")

    page.get_by_role("heading", name=example.image.parent.name, exact=True).wait_for()
    page.wait_for_function(
        "() => document.querySelector('[alt^=\"Heat map\"]').naturalWidth > 0", polling=100
    )
    assert page.get_by_text("similar training images").count() == 0
    check_accessible(page)
    page.get_by_role("button", name="Confirm").click()
    page.get_by_text("Confirmed").wait_for()
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1

    page.route("**/heat-map/", lambda route: route.abort())
    page.reload()
    page.get_by_text("could not be drawn").wait_for()
    assert "ERR_FAILED" in page.errors.pop()

    page.goto("/cases/history/?q=u-17")
    page.get_by_role("link", name="photo.tif").wait_for()
    check_accessible(page)


@pytest.mark.browser
def test_the_form_keeps_its_image_while_offline(clinic, example, page, sign_in):
    sign_in(clinic.clinician)
    page.goto(clinic.home)
    as_field = page.get_by_label("Count its objects")
    page.get_by_label("Choose an image").set_input_files(example.image)
    as_field.check()
    page.get_by_role("button", name="Choose another").click()
    page.get_by_label("Choose an image").set_input_files(example.image)
    as_field.wait_for()
    assert not as_field.is_checked()

    page.context.set_offline(True)
    page.get_by_role("button", name="Classify").click()
    page.get_by_text("The server cannot be reached").wait_for()
    page.context.set_offline(False)
    page.get_by_role("button", name="Classify").click()
    page.get_by_text("How far to trust it").wait_for()
    assert "ERR_INTERNET_DISCONNECTED" in page.errors.pop()


@pytest.mark.browser
def test_the_admin_s_pages_are_accessible(clinic, page, sign_in):
    sign_in(clinic.admin)
    for path in ("", "users/", "tokens/", "audit/", "retention/"):
        page.goto(f"/manage/{path}")
        check_accessible(page)
    for path in ("/models/", f"/adapt/{clinic.model['id']}/", "/cases/contribute/"):
        page.goto(path)
        check_accessible(page)
    page.goto("/api/v1/docs")
    page.get_by_text("Create Prediction").wait_for()
    check_accessible(page)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_curl_line_in_the_docs_classifies_an_image(site, clinic, example, tmp_path):
    shutil.copy(example.image, tmp_path / "cell.png")
    output = subprocess.check_output(
        ["sh", "-c", read_docs_example("sh")], cwd=tmp_path, env=clinic.environment
    )
    prediction = site.wait_for_result(clinic.clinician, f"predictions/{json.loads(output)['id']}")
    assert prediction["label"] == example.image.parent.name
    assert prediction.keys() >= json.loads(read_docs_example("json")).keys()


def test_watch_sends_each_image_once_even_without_its_state(site, clinic, example, tmp_path):
    directory = tmp_path / "images"
    (directory / "W-1").mkdir(parents=True)
    shutil.copy(example.image, directory / "W-1" / "field 1.PNG")
    command = [*site.command, "watch", directory, "--site", site.url, "--once", "--json"]
    command += ["--model", clinic.environment["MODEL"], "--settle", "0", "--complete-after", "0"]
    environment = {**clinic.environment, "PATCHLENS_TOKEN": clinic.clinician.token}
    for state_name in ("first.sqlite3", "second.sqlite3"):
        output = subprocess.check_output(
            [*command, "--state", tmp_path / state_name], env=environment
        )
        case, specimen = map(json.loads, output.splitlines())
        assert (case["reference"], specimen["images"]) == ("W-1", 1)
    site.wait_for_result(clinic.clinician, f"predictions/{case['id']}")
    assert site.call_api(clinic.clinician, "specimens?reference=W-1")[0]["complete"]


def test_schemathesis_finds_no_server_error(site, clinic, tmp_path):
    pytest.importorskip("schemathesis")
    # A researcher of its own can use the approved model, and cannot delete other tests' work.
    token = site.add_user("researcher").token
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"body.model" = "{clinic.model["name"]}"\n'
    )
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    result = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/api/v1/openapi.json"),
            *("--header", f"Authorization: Bearer {token}", "--checks", checks),
            *("--phases", "fuzzing", "--max-examples", "15", "--seed", "0", "--max-redirects", "0"),
            *("--suppress-health-check", "all", "--request-timeout", "120"),
        ],
        cwd=tmp_path,
        env=clinic.environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) generated", result.stdout)[1]) > 100


PASTE_SPREADSHEET_CELL = """(target) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", "U-17");
  clipboardData.items.add(new File(["rendered cell"], "image.png", { type: "image/png" }));
  target.dispatchEvent(new ClipboardEvent("paste", { bubbles: true, clipboardData }));
}"""


@pytest.mark.browser
def test_pasting_a_spreadsheet_cell_keeps_the_image(clinic, example, page, sign_in):
    sign_in(clinic.clinician)
    page.goto(clinic.home)
    dispatch_files(page, "paste", example.image)
    page.get_by_role("img", name="The image to classify").wait_for()
    for target in (page.get_by_label("Case reference"), page.locator("body")):
        target.evaluate(PASTE_SPREADSHEET_CELL)
        file_name = page.locator("[name=image]").evaluate("(input) => input.files[0]?.name")
        assert file_name == example.image.name


@pytest.mark.browser
def test_selected_model_matches_its_description_after_navigation(clinic, page, sign_in):
    sign_in(clinic.admin)
    page.goto("/models/import/")
    page.get_by_label("Model file").set_input_files(RELEASED_MODEL)
    page.get_by_role("button", name="Import").click()
    page.get_by_text("passed its self-check").wait_for()
    imported_id = page.url.split("/")[-2]

    def assert_selected(version_id):
        page.locator(f"#model-summary [data-version='{version_id}']").wait_for()
        assert page.locator("#model").input_value() == version_id

    page.goto(clinic.home)
    page.locator("#model").select_option(imported_id)
    assert_selected(imported_id)
    page.get_by_role("link", name="Many images").click()
    page.wait_for_url("**/batches/**")
    assert_selected(imported_id)
    page.go_back()
    assert_selected(imported_id)
