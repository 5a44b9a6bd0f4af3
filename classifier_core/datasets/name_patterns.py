"""What the names of directories, file-name parts and cell values suggest about their role."""

import re
from collections.abc import Collection
from typing import Literal

#: A "partition" is a download part, a site or a device. A "setting" is a view, a visit or a zoom.
Role = Literal["patient", "setting", "partition", "class", "id", "word"]

_SAMPLE_SIZE = 500
_PATTERNS: dict[Role, str] = {
    "patient": r"^(patient|pat|pt|p|subject|subj|sub|participant|person|donor|mouse|animal|case"
    r"|specimen|sample|slide|id)[ _-]?\d+$",
    "setting": r"^((study|series|visit|day|week|ses|session|view)[ _-]?\d.*|\d+(\.\d+)? ?x"
    r"|x[1-9]\d*0|x[245]"
    r"|\d+\.0|left|right|l|r|od|os|cc|mlo|frontal|lateral|axial|coronal|sagittal)$",
    "partition": r"(^|[ _-])(part(i?e)?|teil|batch|fold|chunk|shard|images?|imgs?|data(set)?"
    r"|(sub)?set|disk|archive|site|cent(er|re|ro)|lab|cohort|scanner)([ _-]?\d+|[ _-][a-z])$"
    r"|^(?!.*\d{3}).*(hospital|h[oô]pital|ospedale|klinik|clinic\b|krankenhaus|universit|institut"
    r"|医院|病院|병원|больниц)"
    r"|^(siemens|philips|ge|canon|toshiba|hologic|zeiss|topcon|leica|aperio|hamamatsu)$",
    "class": r"^(grade|class|label|stage|type|score|level|bi-?rads|gleason|cin)[ _-]?\d|^g\d$",
}
_DIAGNOSIS = re.compile(
    r"(?<![a-z])(benign[aeo]?|malign(ant|[aeo])?|(ab)?normal|healthy|control|positive|negative"
    r"|(un)?infected|cancer|tumou?r|pneumonia|covid|atypical|mild|moderate|severe|no finding"
    r"|cataract|nevus|polyps?|gesund|gutartig|bösartig|норма"
    r"|[a-z]{3,}(oma|itis|osis|pathy|plasia|cytes?|phils?|blasts?))(?![a-z])"
    r"|[良恶悪阳阴陽陰]性|[正异異]常|[癌炎瘤]|정상"
)
DATE = re.compile(r"(?<!\d)(19|20)\d\d([_.-]?(0[1-9]|1[0-2])([_.-]?[0-3]\d)?)?$")
NUMBERED = re.compile(r"\d")
#: A directory or a cell that marks images as having no label yet.
UNLABELLED = re.compile(
    r"^[\W_]*(un(sorted|classified)|(un|not[ _-]?|to[ _-]?be[ _-]?)(labell?ed|annotated)"
    r"|no[ _-]?labels?|to[ _-]?(label|annotate|sort|do))([ _-]?(images|data|pool))?[\W_]*$",
    re.I,
)
#: What distinguishes the files made from one original: a side, a frame or an augmentation.
VARIANT_SUFFIX = re.compile(
    r"\.rf\.[0-9a-f]+$|([ _.-]+(left|right|l|r|od|os|cc|mlo))+$"
    r"|[ _.-]+(frame|slice|tile|patch|crop|aug(mented)?|rot(ated?)?|flip(ped)?|copy)[\d _.-]*$",
    re.I,
)


def match_most(pattern: re.Pattern[str] | str, names: Collection[str]) -> bool:
    """Return whether ``pattern`` occurs in more than half of ``names``."""
    return 2 * sum(map(bool, map(re.compile(pattern).search, names))) > len(names)


def classify_names(names: Collection[str]) -> Role:
    """Return what the distinct ``names`` of one source seem to denote."""
    sample = [name.casefold() for name in sorted(names)[:: len(names) // _SAMPLE_SIZE + 1]]
    for role, pattern in _PATTERNS.items():
        if match_most(pattern, sample):
            return role
    is_diagnosis = 3 * sum(map(bool, map(_DIAGNOSIS.search, sample))) >= len(sample) > 0
    # Ids repeat their words, as "P1_benign" and "P2_benign" do, but "1_tumour" and "MCF7" do not.
    words = {re.sub(r"[\W\d_]+", "", name) for name in sample}
    is_ordinal = all(re.fullmatch(r"\d\d?\D{4,}|\D{5,}\d\d?", name) for name in sample)
    is_code = 1 < len(sample) <= 6 and all(re.fullmatch(r"\D+\d{0,3}\D*", name) for name in sample)
    is_enumeration = len(words) == len(sample) <= 50 and (is_diagnosis or is_ordinal or is_code)
    if match_most(NUMBERED, sample) and not is_enumeration:
        return "id"
    return "class" if is_diagnosis else "word"


def are_ids(names: Collection[str]) -> bool:
    return classify_names(names) in ("patient", "id")


def are_measurements(names: Collection[str]) -> bool:
    """Return whether ``names`` have fractions, or are short integers with many gaps."""
    numbers = [int(name) for name in names if re.fullmatch(r"[1-9]\d{0,2}", name)]
    is_sparse = len(numbers) == len(names) and max(numbers) - min(numbers) > 1.5 * len(numbers)
    return is_sparse or match_most(r"^-?\d*[.,]\d*[1-9]\d*$", names)
