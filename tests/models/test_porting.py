"""A model keeps its logits on the way in and on the way out."""

import argparse
import json
import sys
import zipfile

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import CLASSES, assert_same, logits_in_lftl, logits_of, ok, refused, rows_of
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from lftl import LftlError, rounds
from lftl.data.class_lists import read_class_list
from lftl.models import own_modules, records
from lftl.porting import import_model, register_module, to_module
from lftl.store.checkpoint_file import load_checkpoint

QUICK = {"guide": "none", "steps": 2, "warm_up_epochs": 0}


SAVERS = {
    "plain.pt": torch.save,
    "wrapped.pth.tar": lambda state, path: torch.save(
        {
            "args": argparse.Namespace(),
            "best": np.float64(1),
            "state_dict": {f"module.{k}": v for k, v in state.items()},
        },
        path,
    ),
    "model.safetensors": save_file,
}


@pytest.mark.parametrize("name", SAVERS)
def test_torchvision_in_and_out(name, photos, tmp_path):
    model = torchvision.models.resnet18(num_classes=3)
    SAVERS[name](model.state_dict(), tmp_path / name)
    (tmp_path / "classes.txt").write_text("z\ny\nx\n")
    source = ("--weights", tmp_path / name, "--backbone", "resnet18")
    ok("import", *source, "--classes", tmp_path / "classes.txt", "--out", tmp_path / "r0")
    prepare = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    assert_same(logits_in_lftl(tmp_path / "r0", photos), logits_of(model, prepare, photos))
    assert load_checkpoint(tmp_path / "r0").model.classes == ["z", "y", "x"]
    ok("export", "--cur", tmp_path / "r0", "--format", "state-dict", "--out", tmp_path / "out.pt")
    prefix = "module." * name.startswith("wrapped")
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), model.state_dict(prefix=prefix))


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet"])
def test_timm_in_adapted_and_out(name, photos, pool, tmp_path):
    model = timm.create_model(name, num_classes=3)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    source = import_model(weights=tmp_path / "w.pt", backbone=name, classes=CLASSES)
    assert np.allclose(logits_in_lftl(source, photos), logits_of(model, prepare, photos), atol=1e-5)
    rounds.adapt(source, out=tmp_path / "r1", pool=pool, depth="backbone", **QUICK)
    ok("export", "--cur", tmp_path / "r1", "--format", "safetensors", "--out", tmp_path / "out")
    model.load_state_dict(load_file(tmp_path / "out"))
    assert_same(logits_in_lftl(tmp_path / "r1", photos), logits_of(model, prepare, photos))


def stretched(image):
    steps = torchvision.transforms
    normalise = steps.Normalize((0.5,) * 3, (0.5,) * 3)
    return normalise(steps.ToTensor()(steps.CenterCrop(32)(image.resize((36, 36), Image.BILINEAR))))


def test_a_bottleneck_model_exports_as_plain_timm_and_as_onnx(r2, photos, tmp_path):
    import onnxruntime

    expected, model = logits_in_lftl(r2, photos), timm.create_model("test_resnet", num_classes=3)
    ok("export", "--cur", r2, "--out", tmp_path / "w.pt")
    model.load_state_dict(torch.load(tmp_path / "w.pt"))
    assert_same(logits_of(model, stretched, photos), expected)
    ok("export", "--cur", r2, "--format", "onnx", "--out", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    images = np.stack([stretched(Image.open(file)) for file in photos])
    assert_same(session.run(None, {"images": images})[0], expected)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES


def test_shot_files(photos, tmp_path):
    backbone = torchvision.models.resnet18()
    backbone.fc = nn.Identity()
    neck = nn.Sequential()
    neck.add_module("bottleneck", nn.Linear(512, 8))
    neck.add_module("bn", nn.BatchNorm1d(8))
    v, g, bias = torch.randn(3, 8), torch.rand(3, 1) + 1, torch.randn(3)
    states = {
        "F": backbone.state_dict(),
        "B": neck.state_dict(),
        "C": {"fc.weight_v": v, "fc.weight_g": g, "fc.bias": bias},
    }
    for letter, state in states.items():
        torch.save(state, tmp_path / f"source_{letter}.pt")
    half = ("0.5",) * 3
    ok(
        "import",
        "--shot",
        tmp_path,
        "--resize",
        36,
        "--crop",
        32,
        "--mean",
        *half,
        "--std",
        *half,
        "--out",
        tmp_path / "r0",
    )
    features = logits_of(nn.Sequential(backbone, neck), stretched, photos)
    expected = features @ (g * v / v.norm(dim=1, keepdim=True)).numpy().T + bias.numpy()
    assert_same(logits_in_lftl(tmp_path / "r0", photos), expected)
    ok("export", "--cur", tmp_path / "r0", "--format", "shot", "--out", tmp_path / "out")
    for letter, state in states.items():
        torch.testing.assert_close(
            dict(torch.load(tmp_path / "out" / f"source_{letter}.pt")), dict(state)
        )


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_hugging_face_classifiers(kind, photos, pool, tmp_path):
    import transformers as hf

    names = {"id2label": dict(enumerate(CLASSES))}
    if kind == "vit":
        sizes = {
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "intermediate_size": 16,
        }
        config = hf.ViTConfig(image_size=32, patch_size=8, initializer_range=0.2, **sizes, **names)
        processor = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **names)
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    model = hf.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained(tmp_path / "hf")
    processor.save_pretrained(tmp_path / "hf")

    def own_logits():
        inputs = processor([Image.open(file) for file in photos], return_tensors="pt")
        return model(**inputs).logits.detach().numpy()

    ok("import", "--hub", tmp_path / "hf", "--out", tmp_path / "r0")
    assert (
        np.abs(logits_in_lftl(tmp_path / "r0", photos) - own_logits()).max()
        < 0.1 * np.ptp(own_logits(), axis=0).max()
    )
    rounds.adapt(
        tmp_path / "r0",
        out=tmp_path / "r1",
        pool=pool,
        **QUICK | {"guide": tmp_path / "hf", "guide_size": 32},
    )
    ok("export", "--cur", tmp_path / "r1", "--out", tmp_path / "w.pt")
    model.load_state_dict(torch.load(tmp_path / "w.pt"))
    assert (
        np.abs(logits_in_lftl(tmp_path / "r1", photos) - own_logits()).max()
        < 0.1 * np.ptp(own_logits(), axis=0).max()
    )


def test_any_module(photos, pool, tmp_path, monkeypatch):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3, bias=False)
    )
    inputs = {"resize": 36, "crop": 32, "mean": (0.5,) * 3, "std": (0.5,) * 3, "keep_aspect": False}
    before = logits_of(model, stretched, photos)
    source = import_model(model, tmp_path / "r0", classes=CLASSES, **inputs)
    assert_same(logits_in_lftl(source, photos), before)
    adapted = rounds.adapt(source, pool=pool, **QUICK)
    assert_same(logits_of(to_module(adapted), stretched, photos), logits_in_lftl(adapted, photos))
    assert np.array_equal(logits_of(model, stretched, photos), before)
    monkeypatch.setattr(own_modules, "_registered", {})
    records._blank.cache_clear()
    with pytest.raises(LftlError, match="register_module"):
        to_module(tmp_path / "r0")
    register_module(model)
    assert_same(logits_of(to_module(tmp_path / "r0"), stretched, photos), before)
    with pytest.raises(LftlError, match="last linear layer"):
        import_model(nn.Sequential(model, nn.ReLU()), **inputs)


def test_a_pickled_model_is_never_run(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    arguments = ("--backbone", "resnet18", "--out", tmp_path / "r0")
    assert "never unpickles" in refused("import", "--weights", tmp_path / "whole.pt", *arguments)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"fc.weight": torch.zeros(1).expand(10**9, 96)}, "declares more weights"),
        ({"fc.weight": torch.zeros(10**9, 0)}, "not a matrix"),
        ({"fc.weight": torch.zeros(())}, "not a matrix"),
        ({"fc.weight": torch.zeros(100_001, 1)}, "limit of 100,000 classes"),
        ({1: torch.zeros(1)}, "does not fit"),
    ],
)
def test_weights_cannot_ask_for_a_huge_model(tmp_path, state, cause):
    torch.save(timm.create_model("test_resnet").state_dict() | state, tmp_path / "w.pt")
    with pytest.raises(LftlError, match=cause):
        import_model(weights=tmp_path / "w.pt", backbone="test_resnet")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_plain_data_in_weights_cannot_exhaust_memory(tmp_path):
    class Greedy:
        def __reduce__(self):
            return bytearray, (3 * 10**9,)

    torch.save({"notes": Greedy()}, tmp_path / "w.pt")
    with pytest.raises(LftlError, match="more memory than it may"):
        import_model(weights=tmp_path / "w.pt", backbone="test_resnet")
    assert len(bytes(3 * 10**9))  # the cap is lifted again; untouched pages cost nothing


def test_weights_that_inflate_or_hold_themselves(tmp_path):
    endless = {"zeros": torch.zeros(10**6)}
    endless["model"] = endless
    torch.save(endless, tmp_path / "endless.pt")
    with (
        zipfile.ZipFile(tmp_path / "endless.pt") as plain,
        zipfile.ZipFile(tmp_path / "small.pt", "w", zipfile.ZIP_DEFLATED) as small,
    ):
        for name in plain.namelist():
            small.writestr(name, plain.read(name))
    for name, cause in {"endless.pt": "no state dict", "small.pt": "compressed"}.items():
        with pytest.raises(LftlError, match=cause):
            import_model(weights=tmp_path / name, backbone="test_resnet")


def test_import_mistakes(tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "w.pt")
    (tmp_path / "two.txt").write_text("a\nb")
    start = ("import", "--out", tmp_path / "r0", "--weights", tmp_path / "w.pt")
    assert "Give one model" in refused(*start, "--hub", tmp_path)
    assert "does not fit" in refused(*start, "--backbone", "test_vit")
    assert "did you mean" in refused(*start, "--backbone", "test_resnt")
    assert "3 outputs" in refused(
        *start, "--backbone", "test_resnet", "--classes", tmp_path / "two.txt"
    )


def test_a_missing_extra_gives_the_command(r1, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in refused(
        "export", "--cur", r1, "--format", "onnx", "--out", tmp_path / "m"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "b c\na\n",
        "\ufeffb c\r\n\r\n a \r\n",
        "1 a\n0 b c",
        '0,"b c"\n1,a',
        '["b c", "a"]',
        '{"a": 1, "b c": 0}',
        '{"1": "a", "0": "b c"}',
    ],
)
def test_class_lists(tmp_path, text):
    (tmp_path / "classes").write_bytes(text.encode())
    assert read_class_list(tmp_path / "classes") == ["b c", "a"]


def test_predict(r2, pool):
    rows = rows_of(ok("predict", "--cur", r2, "--data", pool))
    assert list(rows[0]) == ["image", "predicted", "confidence"]
    right = [row["image"].startswith(row["predicted"]) for row in rows]
    assert np.mean(right) == rounds.evaluate(r2).accuracy
