"""Write zips whose CSV files Excel reads correctly."""

import codecs
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile


def encode_for_spreadsheet(name: str, content: bytes) -> bytes:
    """Prefix a CSV file that is not ASCII with the byte-order mark that Excel needs for UTF-8."""
    needs_mark = name.endswith(".csv") and not content.isascii()
    return codecs.BOM_UTF8 + content.removeprefix(codecs.BOM_UTF8) if needs_mark else content


def write_result_archive(path: Path, directory: Path) -> None:
    """Write the files of ``directory`` as a zip, with its CSV files encoded for spreadsheets."""
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for file in sorted(filter(Path.is_file, directory.rglob("*"))):
            name = file.relative_to(directory).as_posix()
            if file.suffix == ".csv":
                archive.writestr(name, encode_for_spreadsheet(name, file.read_bytes()))
            else:
                archive.write(file, name)
