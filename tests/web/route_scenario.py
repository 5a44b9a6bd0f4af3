"""List the routes, and request each as any actor, with one object of each type."""

import copy
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from django.test import Client
from django.urls import get_resolver, reverse

from classifier_core.runs import ExperimentSettings, RunSettings
from tests.web.permission_rules import ANYONE
from webapp.accounts.models import Team
from webapp.administration.teams import create_device
from webapp.api.services import issue_token
from webapp.api.webhooks import create_webhook
from webapp.datasets.services.editing import apply_choices
from webapp.datasets.services.importing import start_import
from webapp.experiments.services import start_experiment
from webapp.predictions.services import batches, cases
from webapp.registry.models import ModelVersion
from webapp.registry.services.naming import create_model
from webapp.registry.services.versions import move_draft
from webapp.runs.models import Download, Evaluation, VersionComparison
from webapp.runs.services.downloads import request_download
from webapp.runs.services.training import start_run
from webapp.uploads import services
from webapp.uploads.models import Upload

#: Part of the name of each of the owner's objects, to detect a list that leaks one.
SENTINEL = "zebrafish"
TEAM_SENTINEL = "axolotl"


def list_routes(patterns=None, prefix=""):
    """Yield each route's name and the names of its parameters."""
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        if hasattr(entry, "url_patterns"):
            yield from list_routes(
                entry.url_patterns, f"{entry.namespace}:" if entry.namespace else prefix
            )
        else:
            yield f"{prefix}{entry.name}", list(entry.pattern.converters)


@cache
def list_api_operations():
    paths = Client().get(reverse("api:openapi-json")).json()["paths"].values()
    return [(method, each["operationId"]) for path in paths for method, each in path.items()]


def list_http_methods(name):
    if not name.startswith("api:"):
        return ["GET", "POST", "PUT", "DELETE"]
    # The API has a name for each method of a URL.
    operations = list_api_operations()
    # One route has a published operation id that differs from its name.
    operation_id = name.removeprefix("api:").replace("replace_boxes", "settle_boxes")
    return [method.upper() for method, id in operations if id.endswith(operation_id)] or ["GET"]


@contextmanager
def roll_back_changes():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


class Scenario:
    """One object of each type, all of which belong to the owner."""

    def __init__(self, users, directory, run_jobs):
        self.users, owner = users, users["owner"]
        self.image = min(directory.rglob("*.png")).read_bytes()
        self.archive = Path(shutil.make_archive(directory, "zip", directory)).read_bytes()
        self.dataset = start_import(owner, self.store_archive(owner), f"{SENTINEL} cells")
        run_jobs()
        self.dataset.refresh_from_db()
        choices = self.dataset.revision.read_choices().replace_fields(group_from="name:1")
        apply_choices(owner, self.dataset, choices, "Patients from the file names")
        run_jobs()
        self.dataset.refresh_from_db()
        self.dataset.shared_with.add(users["colleague"])
        fold_settings = {"folds": 2, "paper_folds": 2}
        options = {"image_size": 48, "patch_sizes": [16, 24]}
        swin_settings = RunSettings(method="swin-lbp", options=options, **fold_settings)
        self.run = start_run(owner, self.dataset, swin_settings)
        self.other_run = start_run(owner, self.dataset, RunSettings(**fold_settings))
        experiment_settings = ExperimentSettings(seeds=1, settings=RunSettings(**fold_settings))
        self.experiment = start_experiment(owner, self.dataset, experiment_settings, SENTINEL)
        run_jobs()
        self.draft = ModelVersion.objects.get(run=self.other_run)
        self.case = cases.submit_case(
            owner, self.draft, self.build_file(f"{SENTINEL}.png"), reference=SENTINEL
        )
        self.batch = batches.start_batch(owner, self.draft, self.store_archive(owner), SENTINEL)
        self.team = Team.objects.create(name="Laboratory")
        self.team.members.add(owner, users["teammate"])
        self.team_device = create_device(self.team, "microscope", users["admin"])
        self.webhook = create_webhook(self.team, "http://127.0.0.1/", users["admin"])
        # A case shows its model's name to the team, and a generated name contains SENTINEL.
        team_version = ModelVersion.objects.get(run=self.run)
        move_draft(team_version, create_model("laboratory"), users["admin"])
        team_fields = {"reference": TEAM_SENTINEL, "team": self.team}
        self.team_case = cases.submit_case(owner, team_version, self.build_file(), **team_fields)
        upload = services.store_files(owner, [self.build_file()])
        self.team_batch = batches.start_batch(owner, team_version, upload, **team_fields)
        run_jobs()
        request_download(owner, self.run, Download.Kind.PACKAGE)
        self.job, self.user = self.run.job, owner
        self.upload = services.begin_upload(owner, SENTINEL, 10, "fingerprint")
        self.evaluation = Evaluation.objects.create(
            owner=owner, version=self.draft, dataset=self.dataset, dataset_name=self.dataset.name
        )
        self.comparison = VersionComparison.objects.create(
            owner=owner, candidate=self.draft, baseline=team_version, dataset=self.dataset
        )
        self.secrets = {name: issue_token(user, "script") for name, user in users.items()}
        self.secrets["device"] = issue_token(owner, SENTINEL, device=True)
        self.secrets["team_device"] = issue_token(self.team_device, "microscope")
        self.token = owner.tokens.first()
        self.clients = {name: Client(raise_request_exception=False) for name in ANYONE}
        for name, user in users.items():
            self.clients[name].force_login(user)

    def build_file(self, name="cell.png"):
        return SimpleUploadedFile(name, self.image)

    def store_archive(self, user):
        return services.store_files(user, [SimpleUploadedFile("cells.zip", self.archive)])

    def build_url(self, name, parameters, subject):
        pk = subject and getattr(self, subject).pk
        values = {
            "pk": pk,
            "id": pk,
            "dataset_pk": self.dataset.pk,
            "number": 0,
        }
        values["path"] = values["file"] = "predictions.csv"
        if name.endswith("analysis_file"):
            values["path"] = values["file"] = "tables/unit-scores.csv"
        values["name"] = {
            "runs:file": "report.json",
            "runs:prepare": "result.zip",
            "experiments:figure": "seeds",
        }.get(name, "confusion")
        if "digest" in parameters:
            values["digest"] = self.dataset.revision.read_contents().items[0].digest
        query = {"run": [self.run.pk, self.other_run.pk]} if name.startswith("runs:compar") else {}
        if name == "api:list_screening_points":
            query["positive_classes"] = self.dataset.classes[0]
        if name == "api:summarise_specimen":
            query["reference"] = SENTINEL
        return reverse(name, kwargs={key: values[key] for key in parameters}, query=query)

    def build_body(self, name, actor):
        """Return the POST arguments that reach the permission check."""
        if name in ("datasets:create", "datasets:add_files") and actor in self.users:
            upload = services.store_files(self.users[actor], [self.build_file()])
            Upload.objects.filter(pk=upload.pk).update(claimed=False)
            return {"data": {"upload": upload.pk}}
        forms = {
            "predictions:choose_model": {"model": self.draft.pk},
            "api:create_dataset": {"file": self.build_file()},
            "api:create_prediction": {"model": self.draft.pk, "image": self.build_file()},
        }
        documents = {
            "api:create_run": {"dataset": self.dataset.pk, "method": "fusion"},
            "api:create_experiment": {"dataset": self.dataset.pk, "seeds": 1},
            "api:complete_specimen": {"reference": SENTINEL},
            "api:resolve_dataset": {},
            "api:save_labels": {"labels": []},
            "api:edit_classes": {"action": "add", "names": ["other"]},
            "api:request_label_queue": {},
            "labelling:save": {"labels": []},
            "labelling:classes": {"action": "add", "names": ["other"]},
            "labelling:queue": {},
            "api:decide_label_error": {"image_id": "0", "decision": "keep"},
            "api:create_screening_version": {
                "positive_classes": self.dataset.classes[:1],
                "target_sensitivity": 0.5,
            },
            "api:update_run_analyses": {},
            "api:update_validation_analyses": {},
            "api:resolve_validation": {"ids_are_shared": True},
            "api:create_adaptation": {"model": self.draft.pk, "dataset": self.dataset.pk},
            "api:create_validation": {"model": self.draft.pk, "dataset": self.dataset.pk},
            "api:rename_run": {"name": "baseline"},
            "api:review_object": {"box": [0, 0, 1, 1], "label": ""},
            "api:set_contributors": {},
            "api:withdraw_contributions": {"cases": []},
            "api:create_contribution": {"dataset": self.dataset.pk, "cases": []},
            "api:create_comparison": {},
            "api:review_prediction": {"label": ""},
            "api:sign_off_prediction": {"result_digest": ""},
            "api:replace_boxes": {"boxes": []},
        }
        if name in documents:
            return {"data": documents[name], "content_type": "application/json"}
        return {"data": forms.get(name, {})}

    def send_request(self, actor, method, name, url):
        client = self.clients[actor]
        cookies = copy.deepcopy(client.cookies)
        secret = self.secrets.get(actor) if name.startswith("api:") else None
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        with roll_back_changes():
            body = self.build_body(name, actor) if method in ("POST", "PATCH", "PUT") else {}
            response = getattr(client, method.lower())(url, headers=headers, **body)
        client.cookies = cookies  # so that signing out does not last
        return response


@pytest.fixture
def scenario(researcher, other_researcher, clinician, admin, example_directory, tmp_path, run_jobs):
    # With a test split and a copy under two labels, every page has something to show.
    directory = tmp_path / "cells"
    for image in sorted(example_directory.rglob("*.png"))[::2]:
        label = image.relative_to(example_directory).parts[0]
        test_count = len(list(directory.glob(f"test/{label}/*")))
        target_directory = directory / ("test" if test_count < 2 else "train") / label
        target_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, target_directory)
    shutil.copy(image, min(directory.glob("train/*")) / "copy.png")
    colleague = type(admin).objects.create_user("colleague", "researcher")
    users = {"owner": researcher, "colleague": colleague, "outsider": other_researcher}
    users["teammate"] = type(admin).objects.create_user("teammate", "clinician")
    return Scenario({**users, "clinician": clinician, "admin": admin}, directory, run_jobs)
