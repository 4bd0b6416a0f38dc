"""MetricX against Google's model class, as mbrs has it, with the input that Google's script builds."""

import json
import shutil

import numpy as np
import pytest
import torch

import qe_ray
from benchmarks.metricx_stand_in import mbrs_network
from qe_ray import Scorer, UserError
from qe_ray.models.registry import open_model
from qe_ray.options import ModelOptions

LONG = "Der schnelle braune Fuchs springt über den faulen Hund. " * 60
HARD = [
    ("", "Leer.", "x"),
    ("Empty.", "", ""),
    ("  spaces\tand\nbreaks  twice ", "\ufeffＦｕｌｌ　width… 🌞𠀋 </s> <pad>x {src_text} ", " e\u0301 "),
    (LONG, "Kurz.", LONG),
]
# From predict.py in github.com/google-research/metricx: the input without and with a reference, and its limit.
FORMATS = {
    "24": ("source: {0} candidate: {1}", "source: {0} candidate: {1} reference: {2}", 1536),
    "23": (None, "candidate: {1} reference: {2}", 1024),
    "23-qe": ("candidate: {1} source: {0}", None, 1024),
}


@pytest.fixture(scope="module")
def rows(dev_rows):
    return HARD + [(row["src_text"], row["tgt_text"], dev_rows[0]["tgt_text"]) for row in dev_rows[::5]]


@pytest.fixture(scope="module")
def google_scores(metricx, mt5_tokenizer):
    network = mbrs_network(metricx)

    def score(text, limit):
        ids = torch.tensor([mt5_tokenizer(text, max_length=limit, truncation=True)["input_ids"][:-1]])
        return network(input_ids=ids, use_cache=False).predictions.item()

    return lambda texts, limit: np.array([score(text, limit) for text in texts])


def linked(model, folder, leave_out=()):
    folder.mkdir(parents=True)
    for file in model.iterdir():
        if file.name not in leave_out:
            (folder / file.name).symlink_to(file)
    return folder


def scores_of(model, rows, **options):
    sources, translations, _ = zip(*rows, strict=True)
    return Scorer(model, device="cpu", **options).score(sources, translations)


@pytest.mark.parametrize(
    ("name", "version", "reference"),
    [
        ("metricx-24-hybrid-large-v2p6", "24", False),
        ("metricx-24-hybrid-large-v2p6-bfloat16", "24", True),
        ("metricx-23-large-v2p0", "23", True),
        ("models--google--metricx-23-qe-xl-v2p0/snapshots/0123", "23-qe", False),
    ],
)
def test_each_version_matches(metricx, google_scores, rows, tmp_path, name, version, reference):
    template, limit = FORMATS[version][reference], FORMATS[version][2]
    expected = google_scores([template.format(*row) for row in rows], limit)
    assert expected.std() > 1
    sources, translations, references = zip(*rows, strict=True)
    scorer = Scorer(linked(metricx, tmp_path / name), device="cpu")
    prediction = scorer.predict(sources, translations, references if reference else None)
    np.testing.assert_allclose(prediction.scores, expected, rtol=0, atol=1e-4)
    assert np.flatnonzero(prediction.truncated).tolist() == [3]


def test_plain_torch_matches_where_no_kernel_fits(metricx, mt5_tokenizer, rows, tmp_path, monkeypatch):
    """Widths that are no multiple of 16 take the path of a GPU."""
    from benchmarks import metricx_stand_in

    odd = metricx_stand_in.SIZES["tiny"] | {"d_model": 12, "d_kv": 6, "d_ff": 20}
    monkeypatch.setitem(metricx_stand_in.SIZES, "odd", odd)
    model = metricx_stand_in.build_random(tmp_path / "metricx-24", "odd", metricx / "spiece.model")
    batch = mt5_tokenizer([FORMATS["24"][0].format(*row) for row in rows[4:]], add_special_tokens=False, padding=True)
    expected = mbrs_network(model)(**batch.convert_to_tensors("pt"), use_cache=False).predictions
    np.testing.assert_allclose(scores_of(model, rows[4:]), expected, rtol=0, atol=1e-4)


def test_trained_t5_matches_transformers(dev_rows):
    """flan-t5-small is the same kind of network, with real weights and activations in the tens of thousands."""
    transformers = pytest.importorskip("transformers")
    from qe_ray.engine.kernels import Kernels
    from qe_ray.engine.t5 import T5Encoder
    from qe_ray.engine.t5_decoder import FirstStep
    from qe_ray.engine.t5_layout import T5Settings
    from qe_ray.models.files import HubRepository
    from qe_ray.models.metricx.tokens import MetricXTokeniser
    from qe_ray.models.metricx.versions import VERSIONS
    from qe_ray.models.weight_files import read_shards, weight_files

    repo, token = HubRepository("google/flan-t5-small"), 37
    config, weights = repo.get("config.json"), read_shards(weight_files(repo))
    texts = {name: [row[name] for row in dev_rows[::8]] for name in ("src_text", "tgt_text")}
    sequences = MetricXTokeniser(repo.get("spiece.model"), True, VERSIONS["24"]).sequences(texts)
    shape, kernels = T5Settings.from_config(json.loads(config.read_text())), Kernels("cpu", "fp32")
    encoder, peer = T5Encoder(shape, weights, kernels, 512, None), transformers.T5ForConditionalGeneration
    with torch.inference_mode():
        batch, peer = encoder.pack(sequences), peer.from_pretrained(config.parent)
        ours = FirstStep(shape, weights, kernels, token)(encoder.encode(batch), batch)
        start = torch.tensor([[0]])
        theirs = [peer(torch.tensor([ids]), decoder_input_ids=start).logits[0, 0, token] for ids in sequences]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_rounded_scores_stay_close(metricx, rows, precision):
    exact, rounded = scores_of(metricx, rows), scores_of(metricx, rows, precision=precision)
    assert 0 < np.sqrt(np.mean((rounded - exact) ** 2)) < 0.1 * exact.std()


def test_int8_does_not_round_the_gated_activations(metricx):
    """Only a trained model of the large size shows the harm in its scores, and that is too large for a test."""
    block = Scorer(metricx, device="cpu", precision="int8").engine.network.encoder.blocks[0]
    gated = torch.randn(2, 48, generator=torch.Generator().manual_seed(0))
    weight = torch.load(metricx / "pytorch_model.bin")["encoder.block.0.layer.1.DenseReluDense.wo.weight"]
    torch.testing.assert_close(block.down(gated), gated @ weight.T)


def test_scores_are_clamped(metricx, rows, tmp_path):
    state = torch.load(metricx / "pytorch_model.bin")
    for factor, end in ((100, 25), (-1, 0)):
        folder = linked(metricx, tmp_path / f"metricx-24-{end}", leave_out=["pytorch_model.bin"])
        torch.save(state | {"lm_head.weight": state["lm_head.weight"] * factor}, folder / "pytorch_model.bin")
        assert set(scores_of(folder, rows[4:])) == {end}


@pytest.mark.parametrize("safe", [False, True])
def test_shards_give_the_same_scores(metricx, rows, tmp_path, safe):
    transformers = pytest.importorskip("transformers")
    folder = linked(metricx, tmp_path / "metricx-24", leave_out=["pytorch_model.bin", "config.json"])
    network = transformers.MT5ForConditionalGeneration.from_pretrained(metricx)
    network.save_pretrained(folder, max_shard_size="10MB", safe_serialization=safe)
    shards = sorted(folder.glob("*-of-*"))
    assert len(shards) > 1
    np.testing.assert_array_equal(scores_of(folder, rows[4:]), scores_of(metricx, rows[4:]))
    shards[-1].unlink()
    with pytest.raises(UserError, match=f"{shards[-1].name} is missing"):
        open_model(folder, ModelOptions())


def test_a_fetched_copy_keeps_its_version(metricx, rows, tmp_path):
    original = linked(metricx, tmp_path / "metricx-23-qe")
    qe_ray.fetch(output=tmp_path / "copy", model=original)
    identities = [open_model(place, ModelOptions()).identity for place in (tmp_path / "copy", original, metricx)]
    assert identities[0] == identities[1] != identities[2]
    np.testing.assert_array_equal(scores_of(tmp_path / "copy", rows[4:]), scores_of(original, rows[4:]))


def test_a_hub_model_takes_the_tokenizer_of_mt5(metricx, tmp_path, monkeypatch):
    name = "google/metricx-24-hybrid-large-v2p6"
    for repo, leave_out in ((name, ["spiece.model"]), ("google/mt5-xl", ["pytorch_model.bin"])):
        cached = tmp_path / f"models--{repo.replace('/', '--')}"
        linked(metricx, cached / "snapshots" / "0123", leave_out)
        (cached / "refs").mkdir()
        (cached / "refs" / "main").write_text("0123")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = open_model(name, ModelOptions(device="cuda"))
    assert (model.name, model.precision) == (name, "bf16")
    assert model.identity == open_model(metricx, ModelOptions()).identity


def test_rerank_picks_the_lowest_score_unasked(metricx, sample, tmp_path):
    qe_ray.score(sample / "dev.jsonl", tmp_path / "scored", model=metricx)
    scored = qe_ray.rerank(tmp_path / "scored", allow=["copy", "empty", "wrong_language"]).to_pylist()
    scorer = Scorer(metricx)
    table = [json.loads(line) for line in (sample / "dev.jsonl").read_text("utf-8").splitlines()]
    for pick in scored:
        rivals = [row for row in table if (row["doc_id"], row["tgt_lang"]) == (pick["doc_id"], pick["tgt_lang"])]
        lowest = scorer.score([row["src_text"] for row in rivals], [row["tgt_text"] for row in rivals]).min()
        assert pick["qe_score"] == pytest.approx(lowest, abs=1e-4)


@pytest.mark.parametrize("name", ["metricx-24-hybrid-large-v2p6", "metricx-23-large-v2p0", "metricx-23-qe-large-v2p0"])
def test_verify_unmasks_a_stand_in_with_a_released_name(cli, metricx, tmp_path, name):
    code, output, _ = cli("verify", "--model", linked(metricx, tmp_path / name), "--rows", 2)
    assert code == 1 and f"google/{name}'s published scores" in output and "MISMATCH" in output


def test_verify_compares_other_models_with_fp32(metricx):
    (check,) = qe_ray.verify(model=metricx, precision="bf16", rows=16).to_pylist()
    assert "fp32" in check["check"] and 0 < check["found"] < check["limit"]


@pytest.mark.parametrize(
    ("name", "files", "options", "message"),
    [
        ("llama", {"config.json": '{"model_type": "llama"}'}, {}, "no translation metric .* model_type llama"),
        ("metricx-24", {"config.json": "[]"}, {}, "no translation metric"),
        ("metricx-24", {"config.json": '{"model_type": "mt5"}'}, {}, "lacks 'num_layers'"),
        ("mt5-large", {}, {}, "does not say that it is MetricX-24"),
        ("tuned", {"metricx.json": '{"version": 25}'}, {}, "one of these versions"),
        ("metricx-24", {"pytorch_model.bin.index.json": '{"weight_map": {"a": "../b.bin"}}'}, {}, "no list of"),
        ("metricx-24", {"spiece.model": "cut"}, {}, "spiece.model is (damaged|cut short)"),
        ("metricx-24", {}, {"precision": "fp16"}, "overflow in fp16"),
        ("metricx-24", {}, {"engine": "comet"}, "unbabel-comet cannot run"),
    ],
)
def test_refusals(metricx, tmp_path, name, files, options, message):
    folder = linked(metricx, tmp_path / name, [file.removesuffix(".index.json") for file in files])
    for file, text in files.items():
        (folder / file).write_text(text)
    with pytest.raises(UserError, match=message):
        Scorer(folder, device="cpu", **options)


def test_a_missing_weight_is_refused(metricx, tmp_path):
    folder = shutil.copytree(metricx, tmp_path / "metricx-24")
    state = torch.load(folder / "pytorch_model.bin")
    del state["lm_head.weight"]
    torch.save(state, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"lacks 1 of the model's weights, such as lm_head\.weight"):
        open_model(folder, ModelOptions())
