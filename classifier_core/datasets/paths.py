"""Parse file and directory names, and resolve the image names in tables and annotations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal

SplitName = Literal["train", "val", "test"]

IMAGE_EXTENSION = re.compile(
    r"(\.ome)?\.(png|jpe?g|jfif|tiff?|bmp|gif|webp|hei[cf]|avif|jp2|j2k|dcm|dicom|ima|p[gp]m"
    r"|svs|ndpi|scn|qptiff|mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|nii(\.gz)?|nrrd|np[yz]|mat)$",
    re.I,
)
ARCHIVE_EXTENSION = re.compile(r"(?<=.)\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.I)
_SEPARATORS = r"\s_.,()\[\]-"
_NAME_PART = re.compile(f"[^{_SEPARATORS}]+")
#: Directory names that describe the file type, and are therefore not classes.
_GENERIC_DIRECTORY = re.compile(
    r"(all|raw|jpeg)?[ _-]?(images?|imgs?)|data(sets?)?|photos|pictures|files|frames|dicoms?"
    r"|png|jpe?g|tiff?|labels|annotations|obj(_train_data)?",
    re.I,
)
_SPLIT = re.compile(
    r"(?:(?:images?|data|seg|labels?|metadata|[a-z]+[ _-]?20\d\d)[ _-])?"
    r"(?:(train(?:ing)?)|(val(?:id(?:ation)?)?)|((?:external[ _-]?)?test(?:ing)?|h[eo]ld[ _-]?out))"
    r"(?:[ _-]?(?:set|data(?:set)?|images?|imgs?|input|labels?|metadata|ground[ _-]?truth|20\d\d)?"
    r"|[ _-][a-z])",
    re.I,
)
#: A word among others, as in "a. Training Set", or in another language.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train(?:ing)?|entrenamiento|trein(?:o|amento)|entra[iî]nement"
    r"|development|apprentissage|addestramento|обуч\w+|训练|訓練|学習|학습|훈련)"
    r"|(val(?:id(?:ation|aci[oó]n|ação|ierung|azione)?)?|валидац\w+|验证|検証|검증)"
    r"|(test(?:ing|e)?|h[eo]ld[ _-]?out|external|evaluation"
    r"|prueba|тест\w*|测试|測試|テスト|테스트))"
    r"(?:s?(?:set|data|daten))?(?![a-z])",
    re.I,
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
_SYSTEM_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "__pycache__", "@eadir"}
_MAX_MATCHES = 20


def get_stem(path: str) -> str:
    """Return the file name without its directories and image extension."""
    return IMAGE_EXTENSION.sub("", path.rpartition("/")[2])


def get_document_title(path: str) -> str:
    """Return the name of a table or another document, without directories and last extension."""
    return path.rpartition("/")[2].rpartition(".")[0]


def is_system_file(path: str) -> bool:
    return any(
        part.startswith((".", "~$")) or part in _SYSTEM_FILE_NAMES
        for part in path.lower().split("/")
    )


@lru_cache(maxsize=4096)
def is_generic_directory(name: str) -> bool:
    return bool(_GENERIC_DIRECTORY.fullmatch(name))


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> SplitName | None:
    """Return the split that ``name`` denotes, such as "train" for ``Training Set``, or None."""
    match = _SPLIT.fullmatch(name)
    return _SPLITS[match.lastindex - 1] if match and match.lastindex else None


@lru_cache(maxsize=4096)
def find_split_word(name: str) -> tuple[SplitName | None, str]:
    """Return the split that a word of ``name`` denotes, and the rest of the name.

    "Test_benign" gives "test" and "benign". Such a word is evidence only beside other splits.
    """
    spaced = _WORD_START.sub(" ", name)
    found = [_SPLITS[(match.lastindex or 0) - 1] for match in _SPLIT_WORD.finditer(spaced)]
    if not found or {"train", "test"} <= set(found):
        return None, name
    return "test" if "test" in found else found[0], _SPLIT_WORD.sub("", spaced).strip(" _-.")


def parse_table_split(file: str, is_exact: bool = False) -> SplitName | None:
    """Return the split in a table's name, such as "train" for ``train_val_list.txt``, or None.

    With ``is_exact``, the whole name must denote the split.
    """
    stem = get_document_title(file)
    return parse_split_name(stem) or (None if is_exact else find_split_word(stem)[0])


def extract_name_parts(
    stems: Iterable[str], number: int, as_prefix: bool = False
) -> list[str | None]:
    """Return part ``number`` of each stem, counted from 1, or None if it has too few.

    Part 2 of ``2024_P07_3`` is ``P07``, or ``2024_P07`` with ``as_prefix``.
    """
    pattern = re.compile(f"(?:[{_SEPARATORS}]*+([^{_SEPARATORS}]++)){{{number}}}")
    return [match and match[0 if as_prefix else 1] for match in map(pattern.match, stems)]


def find_name_parts(name: str) -> list[tuple[int, int]]:
    """Return the (start, end) of each part of ``name``."""
    return [match.span() for match in _NAME_PART.finditer(name)]


class PathIndex:
    """A case-insensitive index of image paths, in which directories and extension are optional."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._exact: dict[str, list[int]] = defaultdict(list)
        for index, path in enumerate(paths):
            self._exact[path].append(index)

    def find_images(
        self, reference: str, relative_to: str = "", hints: Iterable[str] = ()
    ) -> tuple[list[int], int]:
        """Return the indices of the paths that match ``reference``, and the match length in parts.

        Parameters
        ----------
        relative_to : str
            The file that contains the reference. Its directory is tried first.
        hints : iterable of str
            Directories to prefer among files with equal names, such as the row's label.
        """
        reference = reference.replace("\\", "/")
        joined = relative_to[: relative_to.rfind("/") + 1] + reference
        if joined in self._exact:
            return self._exact[joined], joined.count("/") + 2
        key, whole = _normalize_path(reference), _normalize_path(joined)
        suffixes = [("", *whole), *(key[start:] for start in range(len(key)))]
        suffix = next((suffix for suffix in suffixes if suffix in self._by_suffix), None)
        if suffix is None:
            return [], 0
        found = self._by_suffix[suffix]
        for hint in hints:
            if len(found) > 1 and (inside := self._by_directory.get((hint.casefold(), key[-1]))):
                fewer, more = sorted((inside, found), key=len)
                found = {index: None for index in fewer if index in more} or found
        if len(found) > _MAX_MATCHES:
            return list(islice(found, _MAX_MATCHES)), len(suffix)
        name = "/" + reference.rpartition("/")[2]
        for normalize in (str, str.casefold):
            if same := [
                i for i in found if normalize("/" + self._paths[i]).endswith(normalize(name))
            ]:
                return same, len(suffix)
        return list(found), len(suffix)

    def is_ambiguous(self, indices: Sequence[int]) -> bool:
        """Return whether the paths at ``indices`` are in different directories."""
        return len({self._paths[index].rpartition("/")[0] for index in indices}) > 1

    @cached_property
    def _by_suffix(self) -> dict[tuple[str, ...], dict[int, None]]:
        suffixes: dict[tuple[str, ...], dict[int, None]] = defaultdict(dict)
        for index, path in enumerate(self._paths):
            key = ("", *_normalize_path(path))
            for start in range(len(key)):
                suffixes[key[start:]][index] = None
        return suffixes

    @cached_property
    def _by_directory(self) -> dict[tuple[str, str], dict[int, None]]:
        directories: dict[tuple[str, str], dict[int, None]] = defaultdict(dict)
        for index, path in enumerate(self._paths):
            *above, stem = _normalize_path(path)
            for directory in above:
                directories[directory, stem][index] = None
        return directories


def _normalize_path(path: str) -> tuple[str, ...]:
    """Split ``path`` without generic directories: ``labels/a/1`` equals ``images/a/1.jpg``."""
    *directories, name = (" ".join(part.split()) for part in path.casefold().split("/"))
    retained = (
        directory
        for directory in directories
        if directory.strip(".") and not is_generic_directory(directory)
    )
    return (*retained, get_stem(name).strip())
