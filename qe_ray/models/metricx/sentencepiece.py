"""A spiece.model as the fast tokenizer that transformers makes of it, which is what MetricX's own script uses."""

from pathlib import Path

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from qe_ray.errors import UserError

_UNKNOWN, _USER_DEFINED = 2, 4  # kinds of piece
_END = "</s>"


def read_sentencepiece(path: Path) -> Tokenizer:
    """Unlike in SentencePiece itself, a character without a piece becomes <unk>, and not its bytes."""
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error
    unsplit = {piece.piece: n for n, piece in enumerate(model.pieces) if _UNKNOWN <= piece.type <= _USER_DEFINED}
    if not (model.HasField("normalizer_spec") and {"<unk>", _END} <= unsplit.keys()):
        raise UserError(f"{path} is cut short, or is not the tokenizer of a T5. Download it again.")

    tokenizer = Tokenizer(models.Unigram([(piece.piece, piece.score) for piece in model.pieces], unsplit["<unk>"]))
    steps = [normalizers.Strip(left=False, right=True), normalizers.Replace(Regex(" {2,}"), " ")]
    if character_map := model.normalizer_spec.precompiled_charsmap:
        steps.insert(0, normalizers.Precompiled(character_map))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in unsplit])
    tokenizer.post_processor = processors.TemplateProcessing(["$A", _END], special_tokens=[(_END, unsplit[_END])])
    return tokenizer
