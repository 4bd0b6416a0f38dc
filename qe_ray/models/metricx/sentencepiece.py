"""A spiece.model as the fast tokenizer that transformers makes of it, which is what MetricX's own script uses.

The sentencepiece package's reader needs a newer protobuf than unbabel-comet allows, so the fields are declared here.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from qe_ray.errors import UserError

_UNKNOWN, _USER_DEFINED = 2, 4  # kinds of piece
_END = "</s>"


def read_sentencepiece(path: Path) -> Tokenizer:
    """Unlike in SentencePiece itself, a character without a piece becomes <unk>, and not its bytes."""
    try:
        model = _model_message().FromString(path.read_bytes())
    except DecodeError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error
    unsplit = {piece.text: n for n, piece in enumerate(model.pieces) if _UNKNOWN <= piece.kind <= _USER_DEFINED}
    if not (model.HasField("normalizer") and {"<unk>", _END} <= unsplit.keys()):
        raise UserError(f"{path} is cut short, or is not the tokenizer of a T5. Download it again.")

    tokenizer = Tokenizer(models.Unigram([(piece.text, piece.score) for piece in model.pieces], unsplit["<unk>"]))
    steps = [normalizers.Strip(left=False, right=True), normalizers.Replace(Regex(" {2,}"), " ")]
    if model.normalizer.character_map:
        steps.insert(0, normalizers.Precompiled(model.normalizer.character_map))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in unsplit])
    tokenizer.post_processor = processors.TemplateProcessing(["$A", _END], special_tokens=[(_END, unsplit[_END])])
    return tokenizer


def _model_message() -> Any:
    """The class of a whole file. The numbers are those of sentencepiece_model.proto."""
    schema, field = descriptor_pb2.FileDescriptorProto(name="spiece.proto"), descriptor_pb2.FieldDescriptorProto
    piece, normalizer, model = (schema.message_type.add(name=name) for name in ("Piece", "Normalizer", "Model"))
    piece.field.add(name="text", number=1, type=field.TYPE_STRING, label=field.LABEL_OPTIONAL)
    piece.field.add(name="score", number=2, type=field.TYPE_FLOAT, label=field.LABEL_OPTIONAL)
    piece.field.add(name="kind", number=3, type=field.TYPE_INT32, label=field.LABEL_OPTIONAL)
    normalizer.field.add(name="character_map", number=2, type=field.TYPE_BYTES, label=field.LABEL_OPTIONAL)
    model.field.add(name="pieces", number=1, type_name=".Piece", label=field.LABEL_REPEATED)
    model.field.add(name="normalizer", number=3, type_name=".Normalizer", label=field.LABEL_OPTIONAL)
    return message_factory.GetMessages([schema])["Model"]
