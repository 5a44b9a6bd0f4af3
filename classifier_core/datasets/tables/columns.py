"""Classify the columns of a label table by their headings."""

import re
from collections.abc import Iterable
from functools import lru_cache

_FILE = re.compile(r"(image|img|photo|picture)?(file|filename|filepath|path|name|id|index)?|fname")
_LABEL = re.compile(r"(true|image)?(label|class|category)(name|s)?")
_POSSIBLE_LABEL = re.compile(
    r"diagnos[ie]s|dx|target|pattern|findings?|plane|(cell)?type|pathology|classification|choice"
    r"|groundtruth|diagnose|diagn[oó]stico|diagnostic|klasse|classe|clase|诊断|类别|标签|診断"
    r"|diagnosi|etiqueta|病理(结果|诊断)|диагноз|진단"
)
_NUMBERED_LABEL = re.compile(r"(label|class|category)(id|index|idx)")
#: Group headings from coarsest to finest: a patient's specimens must share a fold too.
_GROUPS = (
    *("patient", "pat", "pid", "subject", "subj", "participant", "donor", "person"),
    *("animal", "mouse", "case", "exam", "study"),
    *("specimen", "sample", "slide", "wsi", "lesion", "group"),
)
#: Without "id", these words more often head a kind of animal, examination or trial.
_GROUP = re.compile(
    rf"(?!(?:animal|exam|study)$)(?:id)?({'|'.join(_GROUPS)})(?:u?id|no|nr|num|number|code)?"
)
_TRANSLATED_PATIENT = re.compile(
    r"(id|n|num|numero)?(pa[tcz]ient(en?)?|proband(en)?|пациента?|患者|病人|환자)"
    r"(id|nr|nummer|编号|号|番号|번호)?"
)
_SPLIT = re.compile(r"(data)?(split|set|subset|partition)")
ONE_HOT_HEADING = "one-hot class"
#: The scores of a heading that says nothing about labels, and of one that only says "id".
UNKNOWN_SCORE, GENERIC_ID_SCORE = 0.5, 0.55
_LABEL_WORD = re.compile(
    r"labels?|class(es|ification)?|category|diagnos\w+|dx|target|findings?|patholog\w+|histolog\w+"
    r"|grade|grading|stage|level|severity|disease|outcome|malignan\w+|benign|cancer|subtype"
    r"|phenotype|truth|result|condition|status|birads|befund"
)
#: Words that describe the patient, the acquisition or the annotation, and seldom the class.
_COVARIATE_WORD = re.compile(
    r"age|sex|gender|(fe)?male|race|ethnicity|bmi|weight|height|width|size|spacing|smok\w+|site"
    r"|hospital|cent(er|re)|clinic|institution|lab|country|city|region|location|locali[sz]ation"
    r"|source|origin|cohort|dataset|scanner|device|machine|camera|vendor|manufacturer|model|probe"
    r"|modality|view|position|projection|side|laterality|eye|left|right|stain|magnification|batch"
    r"|plate|fold|date|time|timestamp|year|day|visit|follow|created|updated|annotator|annotation"
    r"|reader|operator|rater|confidence|quality|intensity|licen[cs]e|url|confirmed|format|mask"
    r"|alter|geschlecht|edad|sexo|sexe|protocol|thickness|resolution|年龄|性别|医院"
)
_IDENTIFYING_WORD = re.compile(
    r"(first|last|sur|fore|family|given|full|nach|vor)name|initials|mrn|ssn|nhs|accession|dob"
    r"|birth(day|date)|born|geburt\w+|naissance|nacimiento|addr(ess)?|adresse|street|zip(code)?"
    r"|post(al|code)|(tele)?phone|tel|mobile|e?mail|insurance|passport|physician|doctor|nombre"
    r"|pr[eé]nom|nom|apellidos?|cognome|sobrenome|фамилия|фио"
    r"|notes?|comments?|remarks?|report|姓名|氏名|住址|电话|住院号"
)
#: Matched against the heading without its separators, as in "D.O.B." and "Medical Record #".
_IDENTIFYING_PHRASE = re.compile(
    r"^dob$|socialsecurity|medicalrecord|healthcard|national(id|identi)|contact(no$|num)"
)
_ID_WORDS = {"id", "uid", "no", "nr", "num", "number", "code"}
_SIDES = ({"left", "right"}, {"cc", "mlo"}, {"frontal", "lateral"})
_SIDE_SYNONYMS = {
    **dict.fromkeys(("l", "lt", "le", "os", "links", "gauche"), "left"),
    **dict.fromkeys(("r", "rt", "re", "od", "rechts", "droite"), "right"),
}
_IDENTITY = re.compile(
    r"(patient|pat|pt|subject|participant|donor)s?(full|last|sur)?name|(full|last|sur|family)name"
    r"|(patient)?mrn(id|no|number)?|((medical)?record|hospital|chart|nhs)(no|nr|num|number)"
)


@lru_cache(maxsize=4096)
def normalize_heading(heading: str) -> str:
    """Case-fold and remove separators, so that ``Patient ID`` equals ``patient_id``."""
    return re.sub(r"[\W_]+", "", heading.casefold()) or heading


def is_file_heading(heading: str) -> bool:
    return bool(heading and _FILE.fullmatch(normalize_heading(heading)))


def is_split_heading(heading: str) -> bool:
    return bool(_SPLIT.fullmatch(normalize_heading(heading)))


def is_training_flag_heading(heading: str) -> bool:
    return normalize_heading(heading) in ("train", "istrain", "istraining", "istest", "holdout")


def is_identity_heading(heading: str) -> bool:
    """Return whether the column holds names or record numbers, which are kept only on request."""
    return bool(_IDENTITY.fullmatch(normalize_heading(heading)))


def find_label_columns(headings: Iterable[str], unambiguous_only: bool = False) -> list[str]:
    """Return the label headings by priority. ``unambiguous_only`` omits those like "type"."""
    headings = list(headings)
    patterns = [_LABEL] if unambiguous_only else [_LABEL, _POSSIBLE_LABEL, _NUMBERED_LABEL]
    return [
        name
        for pattern in patterns
        for name in headings
        if pattern.fullmatch(normalize_heading(name))
    ]


def find_group_columns(headings: Iterable[str]) -> list[str]:
    """Return the group headings, coarsest first."""
    matches = [(_GROUP.fullmatch(normalize_heading(name)), name) for name in headings]
    return [name for _, name in sorted((_GROUPS.index(m[1]), name) for m, name in matches if m)]


def is_subject_heading(heading: str) -> bool:
    """Return whether the column identifies a person or animal, not a study or specimen."""
    return canonicalize_heading(heading) in _GROUPS[: _GROUPS.index("case")]


@lru_cache(maxsize=4096)
def canonicalize_heading(heading: str) -> str:
    """Return a key that is equal for equivalent headings, like ``patient`` and ``Patient ID``."""
    match = _GROUP.fullmatch(normalize_heading(heading))
    return match[1] if match else normalize_heading(heading)


@lru_cache(maxsize=4096)
def is_known_heading(heading: str) -> bool:
    return bool(
        is_file_heading(heading)
        or is_split_heading(heading)
        or find_label_columns([heading])
        or find_group_columns([heading])
    )


def is_key_heading(heading: str) -> bool:
    """Return whether the heading suggests a key, so that a join of a few images is no accident."""
    has_key_word = not {"id", "folder"}.isdisjoint(split_words(heading))
    return is_known_heading(heading) or is_image_heading(heading) or has_key_word


@lru_cache(maxsize=4096)
def split_words(heading: str) -> tuple[str, ...]:
    """Return the lower-case words and numbers of a heading such as ``PatientID_2``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def remove_word(heading: str, word: str) -> str:
    """Return "Diagnosis" for ``Left-Diagnosis`` and the word "left"."""
    pattern = rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{re.escape(word)})(?![a-z])[\W_]*"
    return re.sub(pattern, "", heading, count=1).strip(" _-.(") or "file"


def are_sides(words: set[str]) -> bool:
    """Return whether two words tell the files of one row apart, as "left" and "right" do."""
    return set(map(normalize_side, words)) in _SIDES or all(map(str.isdigit, words))


def normalize_side(word: str) -> str:
    """Return "left" or "right" for a synonym such as "l" or "od", or else ``word``."""
    return _SIDE_SYNONYMS.get(word, word)


def find_side_word(heading: str, other_heading: str) -> str | None:
    """Return the side word of ``heading``, if ``other_heading`` differs only in its side."""
    words, other = set(split_words(heading)), set(split_words(other_heading))
    is_pair = len(words - other) == len(other - words) == 1 and are_sides(words ^ other)
    return (words - other).pop() if is_pair else None


def may_differ_by_side(heading: str, other_heading: str) -> bool:
    """Return whether the headings differ only in a side word, a number or a single letter."""
    words, other = set(split_words(heading)), set(split_words(other_heading))
    is_lettered = len(words) == len(other) and [len(word) for word in words ^ other] == [1, 1]
    return is_lettered or find_side_word(heading, other_heading) is not None


def is_image_heading(heading: str) -> bool:
    """Return whether the heading says that it names images, which a bare "id" does not."""
    return bool(re.search("image|img|file|photo|picture", heading, re.I))


def is_covariate_heading(heading: str) -> bool:
    return any(map(_COVARIATE_WORD.fullmatch, split_words(heading)))


def is_directory_hint_heading(heading: str) -> bool:
    """Return whether the column's values may be directories that tell equal file names apart."""
    return (is_known_heading(heading) and not is_file_heading(heading)) or bool(
        re.search("folder|director", heading, re.I)
    )


def is_identifying_heading(heading: str) -> bool:
    words = split_words(heading)
    is_name = "name" in words and (len(words) == 1 or words[0] in ("first", "given", *_GROUPS[:8]))
    is_birth_date = "birth" in words and not {"date", "day"}.isdisjoint(words)
    return (
        is_name
        or is_birth_date
        or is_identity_heading(heading)
        or bool(_IDENTIFYING_PHRASE.search(normalize_heading(heading)))
        or any(map(_IDENTIFYING_WORD.fullmatch, words))
    )


def rate_label_heading(heading: str) -> float:
    """Return the evidence, from 0 to 1.4, that the heading gives for a label column."""
    name, words = normalize_heading(heading), split_words(heading)
    for pattern, score in ((_LABEL, 1.4), (_NUMBERED_LABEL, 1.0), (_POSSIBLE_LABEL, 0.9)):
        if pattern.fullmatch(name):
            return 0.8 if name == "type" else score
    if is_known_heading(heading) or is_identifying_heading(heading) or _ID_WORDS & {*words[-1:]}:
        return UNKNOWN_SCORE * any(map(_LABEL_WORD.fullmatch, words))
    if any(map(_LABEL_WORD.fullmatch, words)):
        is_label = words[-1] in ("label", "labels", "diagnosis")
        return 0.4 if is_covariate_heading(heading) else 0.9 if is_label else 0.65
    return 0.1 if is_covariate_heading(heading) else UNKNOWN_SCORE


def rate_group_heading(heading: str) -> float:
    """Return the evidence, from 0 to 1.4, that the heading gives for a group column."""
    words = split_words(heading)
    if find_group_columns([heading]):
        rank = _GROUPS.index(canonicalize_heading(heading))
        return (1.4 if is_subject_heading(heading) else 1.1) - rank / 250
    if is_identity_heading(heading):
        return 0.7
    has_id = "id" in words or not _ID_WORDS.isdisjoint(words[-1:])
    if is_covariate_heading(heading) or any(map(_LABEL_WORD.fullmatch, words)):
        return 0
    if has_id and not {*_GROUPS, "pt", "paciente", "patienten"}.isdisjoint(words):
        return 1.35 if set(words) & {*_GROUPS[:10], "pt", "paciente", "patienten"} else 0.9
    if _TRANSLATED_PATIENT.fullmatch(normalize_heading(heading)):
        return 1.35
    if is_identifying_heading(heading):
        return 0
    return 0.8 if words == ("id",) else GENERIC_ID_SCORE if has_id else UNKNOWN_SCORE
