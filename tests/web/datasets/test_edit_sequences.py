"""Random sequences of edits and additions, checked against an independent model of the labels."""

import random
from dataclasses import dataclass, field

import pytest

from tests.stripes import encode_png
from tests.web.dataset_helpers import add_files, import_dataset, submit_edit
from webapp.datasets.models import Dataset

#: The columns share their values, so an edit that leaks to the other one changes a label.
COLUMNS = ("Diagnosis", "sex")
VALUES = ("a", "b", "c", "d")
NAMES = (*VALUES, "x", "y")


@dataclass(eq=False)
class ExpectedClass:
    name: str
    #: The cell values that it receives, and the files that were assigned to it by hand.
    values: set = field(default_factory=set)
    files: set = field(default_factory=set)
    is_excluded: bool = False


class ExpectedLabels:
    """The classes of one label column."""

    def __init__(self):
        self.classes, self.cells = [], {}

    def get_class(self, name):
        if not any(each.name == name for each in self.classes):
            self.classes.append(ExpectedClass(name))
        return next(each for each in self.classes if each.name == name)

    def add_image(self, file, value):
        self.cells[file] = value
        if not any(value in each.values for each in self.classes):
            self.get_class(value).values.add(value)

    def rename_class(self, old, new):
        source, target = self.get_class(old), self.get_class(new)
        if source is not target and not target.is_excluded:
            target.values |= source.values
            target.files |= source.files
            self.classes.remove(source)

    def relabel_image(self, file, name):
        if not self.get_class(name).is_excluded:
            for each in self.classes:
                each.files.discard(file)
            self.get_class(name).files.add(file)

    def classify_image(self, file):
        assigned = [each for each in self.classes if file in each.files]
        return (assigned or [each for each in self.classes if self.cells[file] in each.values])[0]


class Scenario:
    """Applies each action to both the site and the model."""

    def __init__(self, client, run_jobs, seed):
        self.client, self.run_jobs, self.random = client, run_jobs, random.Random(seed)
        self.models = {column: ExpectedLabels() for column in COLUMNS}
        self.column, self.excluded_files = COLUMNS[0], set()
        import_dataset(client, run_jobs, self.build_upload(6, VALUES[:2]))
        # The form offers to keep only a column that is not the label source.
        self.submit_reading(["sex"])
        self.column = "sex"
        self.submit_reading(["sex"])
        self.submit_reading()

    @property
    def model(self):
        return self.models[self.column]

    def build_upload(self, image_count, values):
        files, rows = {}, ["file,Diagnosis,sex,patient"]
        first_index = len(self.model.cells)
        for index in range(first_index, first_index + image_count):
            file = f"upload{first_index}/site{index % 2 * first_index}/image{index}.png"
            files[file] = encode_png(index)
            cells = [self.random.choice(values) for _ in COLUMNS]
            for column, value in zip(COLUMNS, cells, strict=True):
                self.models[column].add_image(file, value)
            rows.append(",".join([file, *cells, f"p{index}"]))
        return files | {"labels.csv": "\n".join(rows).encode()}

    def submit_form(self, form, **values):
        submit_edit(self.client, Dataset.objects.get(), form, **values)

    def submit_reading(self, keep_columns=COLUMNS):
        self.submit_form(
            "reading",
            label_from=f"column:{self.column}",
            group_from="column:patient",
            match_column="auto",
            keep_columns=keep_columns,
        )

    def get_expected_labels(self):
        classes = {file: self.model.classify_image(file) for file in self.model.cells}
        return {
            file: each.name
            for file, each in classes.items()
            if not each.is_excluded and file not in self.excluded_files
        }

    def choose_class(self):
        return self.random.choice(sorted(set(self.get_expected_labels().values())) or [None])

    def add_images(self):
        add_files(self.client, Dataset.objects.get(), self.build_upload(2, VALUES))
        self.run_jobs()

    def switch_column(self):
        self.column = COLUMNS[1 - COLUMNS.index(self.column)]
        self.submit_reading()

    def rename_class(self):
        if old := self.choose_class():
            new = self.random.choice(NAMES)
            self.model.rename_class(old, new)
            self.submit_form("class", action="rename", name=old, new_name=new, confirmed=True)

    def toggle_class(self):
        excluded = [each.name for each in self.model.classes if each.is_excluded]
        if name := self.random.choice([self.choose_class(), *excluded]):
            self.model.get_class(name).is_excluded = name not in excluded
            self.submit_form(
                "class", action="restore" if name in excluded else "leave-out", name=name
            )

    def relabel_image(self):
        file = self.random.choice(list(self.model.cells))
        name = self.random.choice([self.choose_class() or "x", "x", "y"])
        self.model.relabel_image(file, name)
        self.submit_form("images", action="relabel", file=file, label=name)

    def toggle_image(self):
        file = self.random.choice(list(self.model.cells))
        action = "restore" if file in self.excluded_files else "leave-out"
        self.excluded_files ^= {file}
        self.submit_form("images", action=action, file=file)


@pytest.mark.parametrize("seed", range(4))
def test_labels_match_model_after_every_action(client, run_jobs, seed):
    scenario = Scenario(client, run_jobs, seed)
    weights = {
        scenario.rename_class: 5,
        scenario.add_images: 2,
        scenario.switch_column: 2,
        scenario.toggle_class: 2,
        scenario.relabel_image: 2,
        scenario.toggle_image: 1,
    }
    for action in scenario.random.choices(list(weights), list(weights.values()), k=30):
        action()
        items = Dataset.objects.get().revision.read_contents().items
        assert {item.file: item.label for item in items} == scenario.get_expected_labels(), action
        assert all(item.group for item in items)
