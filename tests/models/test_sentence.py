"""Sentence encoders against sentence-transformers itself."""

import json
import shutil

import numpy as np
import pytest
import torch

from qe_ray import Scorer, UserError
from qe_ray.models.files import HubRepository
from qe_ray.models.registry import open_model
from qe_ray.options import OPEN_MODEL, ModelOptions

LONG = "Der schnelle braune Fuchs springt über den faulen Hund. " * 60
HARD = [("", "Leer."), ("  spaces\tand\nbreaks ", "\ufeffＦｕｌｌ　width… 🌞 [SEP] </s>"), (LONG, "Kurz.")]


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("sentence_transformers")


def assert_matches(library, name, dev_rows):
    sources, translations = zip(*HARD, *((row["src_text"], row["tgt_text"]) for row in dev_rows[::4]), strict=True)
    peer = library.SentenceTransformer(str(name), device="cpu")
    expected = torch.cosine_similarity(
        *(peer.encode(list(side), convert_to_tensor=True) for side in (sources, translations))
    )
    assert expected.std() > 1e-3
    prediction = Scorer(name, device="cpu").predict(sources, translations)
    np.testing.assert_allclose(prediction.scores, expected, rtol=0, atol=1e-5)
    assert np.flatnonzero(prediction.truncated).tolist() == [2]


@pytest.mark.parametrize("name", [OPEN_MODEL, "sentence-transformers/LaBSE"])
def test_real_weights_match(library, dev_rows, name):
    open_model(name, ModelOptions())  # downloads all but this file, which only the library reads
    assert_matches(library, HubRepository(name).get("tokenizer_config.json").parent, dev_rows)


@pytest.fixture(scope="module")
def saved(library, small_encoder, tmp_path_factory):
    """A random XLM-R with a normalisation between two dense layers, as the library saves it today."""
    from sentence_transformers.sentence_transformer import modules
    from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

    encoder, folder = tmp_path_factory.mktemp("xlm-r"), tmp_path_factory.mktemp("sentence")
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.from_pretrained(small_encoder, initializer_range=0.3)).save_pretrained(encoder)
    PreTrainedTokenizerFast(tokenizer_file=str(small_encoder / "tokenizer.json"), pad_token="<pad>").save_pretrained(
        encoder
    )
    layers = [modules.Transformer(str(encoder), max_seq_length=300), modules.Pooling(32, "mean")]
    layers += [modules.Dense(32, 16, False, torch.nn.Identity()), modules.Normalize(), modules.Dense(16, 8)]
    library.SentenceTransformer(modules=layers, device="cpu").save(str(folder), create_model_card=False)
    return folder


def test_xlm_r_with_dense_layers_matches(library, saved, dev_rows):
    assert_matches(library, saved, dev_rows)


def test_unknown_pooling_is_refused(saved, tmp_path):
    config = shutil.copytree(saved, tmp_path / "copy") / "1_Pooling" / "config.json"
    config.write_text(json.dumps({"pooling_mode": "max"}))
    with pytest.raises(UserError, match="has pooling: max"):
        Scorer(tmp_path / "copy")
