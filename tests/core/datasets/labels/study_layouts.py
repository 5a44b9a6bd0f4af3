"""One cohort of 24 patients, saved in the layouts of public studies and of laboratories.

Paths and cells are ``str.format`` templates over the fields of ``build_cohort``.
"""

import csv
import io
import json
from dataclasses import dataclass, field

import numpy as np

SURNAMES = [first + last for first in ("Ab", "Berg", "Dahl", "Lind") for last in "aeiouy"]
UNKNOWN_CLASSES = ("debris", "mucosa")


@dataclass(frozen=True)
class Layout:
    path: str
    #: From a file name to its columns, each a template.
    tables: dict[str, dict[str, str]] = field(default_factory=dict)
    classes: tuple[str, str] = ("benign", "malignant")
    sites: tuple[str, str, str] = ("Oslo", "Bergen", "Lund")
    splits: tuple[str, str] = ("train", "test")
    has_groups: bool = False
    has_labels: bool = True
    #: The kinds of ambiguity that may be raised. One of their options must give the cohort.
    questions: str = ""


def build_cohort(layout):
    """Return the fields of 72 images: three for each patient, in a seeded order of classes."""
    labels = np.random.default_rng(3).permutation(24) % 2
    return [
        {
            "n": 3 * patient + repeat + 1,
            "row": 3 * patient + repeat,
            "p": patient + 1,
            "k": repeat + 1,
            "y": int(labels[patient]),
            "label": layout.classes[labels[patient]],
            "site": layout.sites[patient % 3],
            "s": patient % 3 + 1,
            "part": patient // 8 + 1,
            "split": layout.splits[patient >= 18],
            "is_test": int(patient >= 18),
            "surname": SURNAMES[patient],
            "hash": f"{(patient + 7) * 2654435761 % 2**32:08x}",
            "letters": "".join("ABCDEFGHJK"[int(digit)] for digit in str(patient * 37 + 111)),
            "age": 31 + 2 * patient,
            "pulse": 50 + (3 * patient + repeat) ** 2 * 7 % 61,
            "digest": f"{(3 * patient + repeat + 1) ** 3 * 2654435761 % 2**32:08x}",
            "sex": "FM"[patient // 2 % 2],
            "view": ("top", "front", "back")[repeat],
            "spelled": (f"P{patient + 1:03}", f"p-{patient + 1}", f"P_{patient + 1:02}")[repeat],
            "typed": (str.lower, "{}.".format, convert_to_full_width)[repeat](
                layout.classes[labels[patient]]
            ),
        }
        for patient in range(24)
        for repeat in range(3)
    ]


def convert_to_full_width(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


def format_tables(layout):
    """Return the text of each table file, without repeated rows."""
    files = {}
    for name, columns in layout.tables.items():
        for row in build_cohort(layout):
            record = {heading: cell.format(**row) for heading, cell in columns.items()}
            files.setdefault(name.format(**row), {})[tuple(record.values())] = record
    return {name: format_table(name, list(records.values())) for name, records in files.items()}


def format_table(name, records):
    if name.endswith(".json"):
        return json.dumps(records if len(records) > 1 else records[0])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), delimiter=" " if name.endswith(".txt") else ",")
    if not name.endswith(".txt"):
        writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


GERMAN = {"classes": ("gutartig", "bösartig")}
CHINESE = {"classes": ("良性", "恶性"), "sites": ("协和医院", "华西医院", "瑞金医院")}
UNKNOWN = {"classes": UNKNOWN_CLASSES}
HOSPITALS = {"sites": ("Hospital_A", "Hospital_B", "Hospital_C")}
GROUPS = {"has_groups": True}
