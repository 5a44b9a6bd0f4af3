import pytest

from tests.stripes import encode_png
from tests.web.dataset_helpers import client  # noqa: F401
from webapp.contributions.services import contributing, policy
from webapp.predictions.models import Case
from webapp.predictions.services import case_images, review


@pytest.fixture
def add_case(clinician):
    """Store a case that the model labelled "dark", with the review ``correction``."""

    def create_case(seed, correction="dark", **fields):
        image, _ = case_images.decode_image(encode_png(seed))
        defaults = {"owner": clinician, "label": "dark", "probabilities": {"dark": 1, "light": 0}}
        case = Case(
            file="Jane Doe.png",
            model_title="Cells v1",
            gives_verdicts=False,
            outcome="answered",
            width=image.width,
            height=image.height,
            **defaults | fields,
        )
        case_images.store_pixels(case, image.to_bytes())
        case.save()
        if correction:
            review.review_case(case, correction, clinician)
        return case

    return create_case


@pytest.fixture
def open_dataset(dataset, researcher):
    policy.set_policy(researcher, dataset, everyone=True, teams=[])
    return dataset


@pytest.fixture
def contribute(open_dataset, clinician, run_jobs):
    def contribute_cases(*cases):
        selected = Case.objects.filter(pk__in=[case.pk for case in cases])
        open_dataset.refresh_from_db()
        contributing.contribute_cases(clinician, selected, open_dataset)
        run_jobs()

    return contribute_cases


@pytest.fixture
def read_contributed_items():
    def read_items(dataset):
        dataset.refresh_from_db()
        assert dataset.done, dataset.job.error
        items = dataset.revision.read_contents().items
        return [item for item in items if item.file.startswith("contributed/")]

    return read_items
