"""From a piece of a file to a batch under our column names and types."""

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.options import ReadOptions
from qe_ray.signature import Signatures
from qe_ray.tables import columns
from qe_ray.tables.columns import LANGUAGES, TEXT, Wanted, is_filled
from qe_ray.tables.numbers import ExactIntegers, to_numbers
from qe_ray.tables.pair_column import languages_of_pairs
from qe_ray.tables.readers.pieces import Piece
from qe_ray.tables.renaming import ColumnPath, Renamer, Renaming

Columns = dict[str, pa.ChunkedArray]


def batch_of(piece: Piece, renamer: Renamer, options: ReadOptions, integers: ExactIntegers) -> pa.Table:
    wanted = renamer.wanted
    renaming = renamer.renaming(piece.origin.file, piece.column_names)
    batch = {name: _column(piece, name, renaming.paths[name]) for name in renaming.needed}
    _merge_twins(batch, piece, renaming, wanted)
    _fill_languages(batch, piece, renaming.pair_column, options)
    for name in wanted.required:
        if name not in batch:
            raise _missing(piece, name, renamer)
    for name in batch.keys() & {*wanted.numbers, "score", "qe_score"}:
        try:
            batch[name] = to_numbers(batch[name], name, piece.origin, piece.decimal_comma)
        except UserError:
            if name in wanted.numbers:  # a command that only carries scores along has no reason to refuse odd ones
                raise
    kept = {name: integers.kept(name, column) for name, column in batch.items() if wanted.includes(name)}
    return pa.table(kept or {"row": pa.nulls(len(piece))})


def signatures_of(piece: Piece, renamer: Renamer) -> Signatures:
    """A signature follows its column to our name for it."""
    if not piece.signatures:
        return {}
    paths = renamer.renaming(piece.origin.file, piece.column_names).paths
    return {ours: piece.signatures[path[0]] for ours, path in paths.items() if path[0] in piece.signatures}


def _column(piece: Piece, name: str, path: ColumnPath) -> pa.ChunkedArray:
    file = piece.origin.file
    column = piece.data[path[0]]
    for field in path[1:]:
        fields = [child.name for child in column.type] if pa.types.is_struct(column.type) else []
        if field not in fields:
            inside = [f"{path[0]}.{child}" for child in fields] or piece.column_names
            raise columns.missing_column(file, ".".join(path), inside, "Correct the --column option.")
        column = pc.struct_field(column, field)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    must_be_text = name in (*columns.TEXT_COLUMNS, *columns.LABEL_COLUMNS)
    if must_be_text and pa.types.is_nested(column.type):
        raise UserError(
            f"{file}: {name} holds {str(column.type)[:200]}, not text. "
            f"Name a field inside it with --column {name}={path[0]}.FIELD."
        )
    if columns.is_too_deep(column.type):
        raise UserError(f"{file}: {name} is nested more than {columns.MAX_NESTING} deep. Remove that column.")
    try:
        return columns.as_text(column) if must_be_text or columns.is_text(column.type) else column
    except pa.ArrowException as error:
        raise UserError(f"{file}: {name} holds {column.type} that is not UTF-8 text. Save it as text.") from error


def _merge_twins(batch: Columns, piece: Piece, renaming: Renaming, wanted: Wanted) -> None:
    """Two spellings of a name are one column if no row fills both, as in files that were joined together."""
    for twin, name in renaming.twins.items():
        if twin not in batch or name not in batch:
            continue
        filled = is_filled(batch[name])
        if not pc.any(pc.and_(filled, is_filled(batch[twin]))).as_py():
            if batch[twin].type != batch[name].type:
                batch[twin], batch[name] = columns.as_text(batch[twin]), columns.as_text(batch[name])
            batch[name] = pc.if_else(filled, batch[name], batch.pop(twin))
        elif twin.rstrip("_") == name and name in wanted.names:
            raise UserError(f"{piece.origin.file} has two columns named {name}. Rename or remove one.")


def _fill_languages(batch: Columns, piece: Piece, pair_column: str | None, options: ReadOptions) -> None:
    """A row's own src_lang or tgt_lang comes first, then its language pair, then the option."""
    complete = all(name in batch and pc.all(is_filled(batch[name])).as_py() for name in LANGUAGES)
    from_pairs = {}
    if pair_column and not complete:
        from_pairs = languages_of_pairs(batch[pair_column], pair_column, piece.origin)
    for name, option in zip(LANGUAGES, (options.src_lang, options.tgt_lang), strict=True):
        fallbacks = [from_pairs[name]] if name in from_pairs else []
        if option:
            fallbacks.append(pa.chunked_array([pa.repeat(pa.scalar(option, TEXT), len(piece))]))
        for fallback in fallbacks:
            batch[name] = pc.if_else(is_filled(batch[name]), batch[name], fallback) if name in batch else fallback


def _missing(piece: Piece, name: str, renamer: Renamer) -> UserError:
    file, names = piece.origin.file, piece.column_names
    if choices := piece.choices.get(name):
        return UserError(
            f"{file} offers several columns as {name}: {', '.join(choices)}. "
            f"Choose one, such as with --column {name}={choices[0]}."
        )
    if piece.may_lack_header and not any(map(renamer.meaning, names)):
        return columns.missing_column(
            file,
            name,
            names,
            f"If those are names, choose one with --column {name}=NAME. If they are the first row of a table "
            f"without a header, give each column's position instead, as in --column {name}=NUMBER, counting from 1.",
        )
    # The message points to `transcribe` if it sees audio.
    return columns.missing_column(file, name, [*names, *piece.unread_audio] if name == "src_text" else names)
