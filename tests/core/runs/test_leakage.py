from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter

from classifier_core.datasets import Picture
from classifier_core.inference import load_model


def test_patients_with_a_private_texture_and_a_random_label_score_at_chance(
    method, build_dataset, train_run
):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 4)
    textures = 128 + 150 * gaussian_filter(rng.normal(size=(40, 32, 32)), (0, 1, 1))
    images = textures[patients] + rng.normal(0, 1, (160, 32, 32))
    labels = rng.permutation(list("ab") * 20)[patients].tolist()
    report = train_run(
        build_dataset(images, labels, group=list(map(str, patients))), method
    ).load_report()
    assert report.validation.balanced_accuracy < 0.68
    assert report.paper_protocol.accuracy > report.validation.accuracy + 0.1


def test_shuffled_labels_score_at_chance(example_dataset, train_run):
    labels = np.random.default_rng(0).permutation([item.label for item in example_dataset.items])
    items = [
        replace(item, label=str(label))
        for item, label in zip(example_dataset.items, labels, strict=True)
    ]
    assert train_run(replace(example_dataset, items=items)).load_report().validation.accuracy < 0.33


def test_on_pure_noise_confidence_is_near_chance_and_the_model_abstains(
    method, build_dataset, train_run
):
    images = np.random.default_rng(1).integers(0, 256, (170, 32, 32))
    run = train_run(build_dataset(images[:120], list("ab") * 60), method)
    assert run.load_held_out().probabilities.max(axis=1).mean() < 0.65

    new_images = [Picture.from_array(image.astype(np.uint8)) for image in images[120:]]
    predictions = load_model(run.results_directory / "model.zip").answer(new_images)
    assert np.mean([prediction.outcome == "unsure" for prediction in predictions]) >= 0.9
    assert np.mean([max(a.probabilities.values()) for a in predictions if a.probabilities]) < 0.65


def test_a_folds_own_labels_cannot_change_its_predictions(method, example_dataset, create_run):
    def predict_first_fold(tamper):
        run = create_run(example_dataset, method)
        if tamper:
            rows = run.partition.training[run.folds == 0]
            run.partition.labels[rows] = (run.partition.labels[rows] + 1) % len(
                run.partition.classes
            )
        for name in ("prepare", "fold-0"):
            run.execute_step(name, run.directory / "attempt")
            run.commit_step(name, run.directory / "attempt")
        return run.load_output("fold-0")["prediction"].scores

    assert np.array_equal(predict_first_fold(tamper=False), predict_first_fold(tamper=True))
