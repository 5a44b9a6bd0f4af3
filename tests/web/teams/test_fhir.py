"""fhirclient's classes are generated from the R4 definitions, and refuse what violates them."""

import pytest

from tests.web.clinic import create_api_client
from webapp.predictions.models import Case
from webapp.predictions.services import sign_off, specimens

diagnosticreport = pytest.importorskip("fhirclient.models.diagnosticreport")

FIELD = {"label": "", "boxes": [], "counts": {"WBC": 3}, "unsure_count": 0, "proposed": False}


def get_report(lab, case):
    return create_api_client(lab.device).get(f"/api/v1/specimens/{case.pk}/diagnostic-report")


@pytest.mark.parametrize(
    ("fields", "name", "element", "expected"),
    [
        ({}, "Verdict", "valueCodeableConcept", {"text": "a"}),
        ({"outcome": "unsure", "label": ""}, "Unsure images", "valueInteger", 2),
        (FIELD, "Mean count of class WBC", "valueQuantity", {"value": 3, "unit": "per field"}),
    ],
)
def test_a_complete_specimen_is_a_valid_r4_report(lab, add_case, fields, name, element, expected):
    case, _ = add_case(**fields), add_case(**fields)
    assert get_report(lab, case).status_code == 409
    specimens.complete_specimen(Case.objects.all(), lab.device)
    assert get_report(lab, case).json()["status"] == "preliminary"
    sign_off.sign_off_cases(Case.objects.all(), lab.doctor)

    response = get_report(lab, case)
    document = response.json()
    report = diagnosticreport.DiagnosticReport(document, strict=True)
    assert response["Content-Type"] == "application/fhir+json"
    assert (report.status, report.resultsInterpreter[0].display) == ("final", "doc")
    specimen, *observations = report.contained
    assert specimen.accessionIdentifier.value == "S-1"
    assert [each.reference for each in report.result] == [f"#{each.id}" for each in observations]
    (observation,) = (each for each in observations if each.code.text == name)
    assert observation.as_json()[element] == expected

    del document["contained"][1]["code"]
    with pytest.raises(Exception, match="code"):
        diagnosticreport.DiagnosticReport(document, strict=True)


@pytest.mark.parametrize(
    ("result", "correction", "expected"),
    [("refer", "", 1), ("refer", "a", 1), ("refer", "b", "none"), ("no_sign", "a", 1)],
)
def test_a_review_decides_whether_an_image_is_referred(lab, add_case, result, correction, expected):
    screening = {"result": result, "positive_classes": ["a"], "probability": 0.5}
    case = add_case(screening=screening, correction=correction, gives_verdicts=False)
    specimens.complete_specimen(Case.objects.all(), lab.device)
    conclusion = get_report(lab, case).json()["conclusion"]
    assert f"Screening refers {expected} of 1 screened image." in conclusion
