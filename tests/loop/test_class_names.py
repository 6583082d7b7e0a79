"""The guide's text side, and the phrases that it is given."""

import json
import logging
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from helpers import CLASSES, answers_for, ok, refused
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from lftl import LftlError, rounds
from lftl.data.descriptions import read_descriptions
from lftl.loop import teacher_inputs
from lftl.loop.guide_outputs import as_words
from lftl.modal import VPAClassifier
from lftl.models import guide as guide_module
from lftl.models.records import record, restore
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded

WORDS = ["<pad>", "<unk>", "a", "photo", "of", "bar", "cross", "disc", "round", "thing"]


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """A tiny image-text model with random weights, saved as the hub has them."""
    folder = tmp_path_factory.mktemp("siglip")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    text = sizes | {"vocab_size": len(WORDS), "max_position_embeddings": 12}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(
        text_config=text, vision_config=sizes | {"image_size": 32, "patch_size": 8}
    )
    model = transformers.SiglipModel(config)
    model.logit_scale.data.fill_(3)
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")
    wrapped.save_pretrained(folder)
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=2)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def options(pool, siglip):
    head = {"recipe": "default", "depth": "head", "precision": "float32"}
    return head | {"pool": pool, "guide": siglip, "guide_size": 32, "prompts": "a photo of {}"}


def test_name_logits_are_the_models_own(r0, pool, siglip, options):
    outputs = rounds.adapt(r0, describe={"DISC": "Round thing"}, **options).pool
    texts = ["a photo of bar", "a photo of cross", "a photo of round thing"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(siglip)
    tokens = tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt")
    images = [Image.open(pool / image) for image in outputs.ids]
    pixels = transformers.AutoImageProcessor.from_pretrained(siglip)(images, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(siglip)
    expected = model(input_ids=tokens["input_ids"], **pixels).logits_per_image - model.logit_bias
    assert np.allclose(outputs.name_logits, expected.detach(), atol=0.05)


def test_descriptions_stay_in_the_checkpoint_until_replaced(r0, options, tmp_path, cold_cache):
    first = rounds.adapt(r0, out=tmp_path / "r1", **options)
    (tmp_path / "d.csv").write_text("class,description\ndisc,round thing\n")
    ok(
        "adapt",
        "--cur",
        tmp_path / "r1",
        "--describe",
        tmp_path / "d.csv",
        "--out",
        tmp_path / "r2",
    )
    third = rounds.adapt(tmp_path / "r2")
    assert third.descriptions == {"disc": "round thing"}
    changed = ~np.isclose(loaded(third.pool.name_logits), first.pool.name_logits, atol=1e-4)
    assert changed.any(axis=0).tolist() == [False, False, True]
    assert np.array_equal(rounds.adapt(third, describe={}).pool.name_logits, first.pool.name_logits)
    estimator = VPAClassifier(first, describe=tmp_path / "d.csv").fit(first.pool.ids[:1], ["bar"])
    assert np.array_equal(estimator.checkpoint_.pool.name_logits, loaded(third.pool.name_logits))
    assert "names" in json.loads(ok("status", tmp_path / "r2", "--json"))["history"][-1]["trust"]


def test_later_rounds_need_neither_the_guide_nor_the_cache(r0, options, tmp_path, monkeypatch):
    rounds.adapt(r0, out=tmp_path / "r1", **options)
    monkeypatch.setenv("LFTL_CACHE", str(tmp_path / "empty"))
    monkeypatch.delattr(guide_module, "_transformers_model")
    assert len(rounds.score(rounds.adapt(tmp_path / "r1"), budget=2).images) == 2


def test_the_guide_takes_the_size_that_is_set(r0, options):
    small, large = (rounds.adapt(r0, **options | {"guide_size": s}).pool for s in (32, 48))
    assert not np.allclose(small.name_logits, large.name_logits, atol=0.01)


def test_a_guide_without_a_text_side_is_used_but_not_delivered(r0, options, guide):
    adapted = rounds.adapt(r0, **options | {"guide": guide})
    assert (adapted.pool.name_logits, len(adapted.pool.guide)) == (None, 60)
    assert adapted.model.weights.keys() == loaded(load_checkpoint(r0).model.weights).keys()


def test_what_only_the_guide_sees_reaches_the_teacher_and_the_picks(r0, pool, monkeypatch):
    def shows_the_class(images, *_):
        classes = [CLASSES.index(image.split("/")[0]) for image in images.ids]
        noise = np.random.default_rng(0).normal(0, 0.02, (len(classes), 8))
        return np.float32(np.eye(8)[classes] + noise)

    def teacher_accuracy(**settings):
        adapted = rounds.adapt(blind, labels, pool=pool, depth="head", **settings).pool
        chosen = zip(adapted.ids, adapted.consensus.argmax(axis=1), strict=True)
        return np.mean([image.startswith(CLASSES[c]) for image, c in chosen])

    source = load_checkpoint(r0)
    model, network = source.model, restore(source.model)
    next(network.parameters()).data.zero_()  # so that it sees nothing
    blind = replace(source, model=record(network, model.architecture, CLASSES, model.preprocessing))
    monkeypatch.setattr(teacher_inputs, "guide_features", shows_the_class)
    labels = answers_for(rounds.score(blind, pool=pool, budget=3).images)
    assert sorted(labels.values()) == CLASSES
    assert teacher_accuracy() == 1
    assert teacher_accuracy(guide="none") < 0.6


def test_a_guide_that_cannot_be_loaded(r1):
    message = refused("score", "--cur", r1, "--strategy", "coverage", "--guide", "no_such_model")
    assert all(choice in message for choice in ("hub name", "folder", "none"))


def test_the_download_is_announced_with_its_size_before_it_starts(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "lftl")
    size = SimpleNamespace(size=1_500_800_904)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _: size)
    with pytest.raises(LftlError, match="cannot be loaded"):  # the tests are offline
        guide_module.load_guide("lftl-test/absent", 224)
    assert "lftl-test/absent once (1,501 MB)" in caplog.text


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("desk_lamp", "desk lamp"),
        ("DeskLamp", "Desk Lamp"),
        ("Red-Apple", "Red Apple"),
        ("c07", "c07"),
    ],
)
def test_names_become_words(name, words):
    assert as_words(name) == words


@pytest.mark.parametrize(
    "text",
    [
        'class,description\ndesk_lamp,"a lamp, lit"\nmug,\n',
        "\ufeffOur classes\r\n\r\nDescription;Class\r\na lamp,  lit;Desk Lamp\r\n;\r\n",
    ],
)
def test_descriptions_as_people_save_them(tmp_path, text):
    (tmp_path / "d.csv").write_text(text, encoding="utf-8")
    assert read_descriptions(tmp_path / "d.csv", ["desk_lamp", "mug"]) == {
        "desk_lamp": "a lamp, lit"
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("class,description\nmugg,a cup\n", "line 2: unknown class 'mugg' .did you mean 'mug'"),
        ("class,description\nmug,a cup\nmug,a jar\n", "line 3: 'mug' is described twice"),
        ("mug,a cup\n", "needs a header"),
        ("class,description\nmug," + "a" * 1001, "letters"),
    ],
)
def test_bad_descriptions(tmp_path, text, cause):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(LftlError, match=cause):
        read_descriptions(tmp_path / "d.csv", ["desk_lamp", "mug"])
