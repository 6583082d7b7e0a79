"""Models as teams keep them: with their own heads and inputs, inside checkpoints, or as code."""

import argparse
import collections
import json
import pathlib
import sys

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torchvision
import transformers
from helpers import (
    CLASSES,
    TINY,
    answers_for,
    assert_same,
    lively,
    logits_in_lftl,
    logits_of,
    ok,
    refused,
)
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

from lftl import LftlError, rounds
from lftl.classes import change_classes
from lftl.data.pool import open_pool
from lftl.models import own_modules
from lftl.models.guide import load_guide
from lftl.porting import export_model, import_model, to_module

SMALL = ("--resize", 32, "--crop", 32, "--stretch", "--mean", 0.5, "--std", 0.25)
SMALL += ("--interpolation", "bilinear", "--guide", "none")
STEPS = {"depth": "backbone", "schedule": "steps", "steps": 2, "warm_up_epochs": 0}


def prepared(size=(32, 32), grey=False):
    steps = [transforms.Resize(size), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    return transforms.Compose([transforms.Grayscale()] * grey + steps)


def tiny(classes=3, **options):
    return lively(
        timm.create_model("test_resnet", num_classes=classes, **options),
        (options.get("in_chans", 3), 32, 32),
    )


def imported(state, folder, *options):
    torch.save(state, folder / "in.pt")
    ok("import", "--weights", folder / "in.pt", *options, "--out", folder / "r0")
    return folder / "r0"


def exported(source, pool, folder, names=CLASSES):
    """The adapted checkpoint and its state dict."""
    labels = {
        image: str(CLASSES.index(image.split("/")[0]) % len(names)) for image in open_pool(pool).ids
    }
    rounds.adapt(source, labels, folder / "r1", pool=pool, **STEPS)
    export_model(folder / "r1", "state-dict", folder / "out.pt")
    return folder / "r1", torch.load(folder / "out.pt")


HEADS = {
    "dropout": lambda: [nn.Dropout(), nn.Linear(96, 3)],
    "two": lambda: [nn.Linear(96, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3), nn.LogSoftmax(1)],
    "norm first": lambda: [nn.Linear(96, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)],
    "norm last": lambda: [
        nn.LayerNorm(96),
        nn.Linear(96, 8),
        nn.ReLU(),
        nn.BatchNorm1d(8),
        nn.Linear(8, 3),
    ],
    "no activation": lambda: [nn.Linear(96, 8), nn.Linear(8, 3, bias=False)],
    "named": lambda: [collections.OrderedDict(z=nn.Linear(96, 8), r=nn.ReLU(), a=nn.Linear(8, 3))],
}


@pytest.mark.parametrize("head", HEADS)
def test_a_head_of_the_users_own(head, photos, pool, tmp_path):
    def log_probabilities(logits):
        return torch.from_numpy(logits).log_softmax(dim=1).numpy()

    model = tiny()
    model.fc = nn.Sequential(*HEADS[head]())
    source = imported(
        lively(model, (3, 32, 32)).state_dict(), tmp_path, "--backbone", "test_resnet", *SMALL
    )
    own = logits_of(model, prepared(), photos)
    assert_same(log_probabilities(logits_in_lftl(source, photos)), log_probabilities(own))
    adapted, state = exported(source, pool, tmp_path)
    assert list(state) == list(model.state_dict())
    model.load_state_dict(state)
    own = logits_of(model, prepared(), photos)
    assert_same(log_probabilities(logits_in_lftl(adapted, photos)), log_probabilities(own))


def test_a_replaced_block_with_another_activation_in_safetensors(photos, tmp_path):
    model = torchvision.models.mobilenet_v3_small()
    hidden = [layer for _ in range(4) for layer in (nn.Linear(8, 8), nn.GELU(), nn.Dropout())]
    model.classifier = nn.Sequential(nn.Linear(576, 8), nn.GELU(), *hidden, nn.Linear(8, 3))
    for layer in hidden[::3]:
        nn.init.eye_(layer.weight)
    save_file(lively(model, (3, 32, 32)).state_dict(), tmp_path / "w.safetensors")
    given = ("--weights", tmp_path / "w.safetensors", "--backbone", "mobilenet_v3_small")
    ok("import", *given, "--activation", "gelu", *SMALL, "--out", tmp_path / "r0")
    assert_same(logits_in_lftl(tmp_path / "r0", photos), logits_of(model, prepared(), photos))


def test_one_sigmoid_output_on_grey_wide_images(photos, pool, tmp_path):
    model, prepare = tiny(1, in_chans=1), prepared((24, 40), grey=True)
    options = ("--backbone", "test_resnet", *SMALL, "--resize", "24x40", "--crop", "24x40")
    source = imported(model.state_dict(), tmp_path, *options)
    assert_same(np.diff(logits_in_lftl(source, photos)), logits_of(model, prepare, photos))
    adapted, state = exported(source, pool, tmp_path, "01")
    model.load_state_dict(state)
    assert_same(np.diff(logits_in_lftl(adapted, photos)), logits_of(model, prepare, photos))
    assert to_module(change_classes(adapted, add="2")).fc.out_features == 3


def test_a_wide_crop_that_keeps_the_aspect(photos):
    model, sizes = tiny(), {"resize": (20, 36), "crop": (16, 32)}
    source = import_model(model, mean=0.5, std=0.25, **sizes)
    tall = transforms.Compose(
        [transforms.Resize(36), transforms.CenterCrop((16, 32)), prepared((16, 32))]
    )
    assert_same(logits_in_lftl(source, photos[1:3]), logits_of(model, tall, photos[1:3]))


class Settings(dict):
    """As Lightning's hyperparameters."""


def trip():
    pytest.fail("The file's code ran.")


class Tripwire:
    def __reduce__(self):
        return trip, ()


def test_a_lightning_checkpoint_with_an_average_and_a_loss(photos, pool, tmp_path):
    module = nn.Module()
    module.net, module.loss = torch.compile(tiny()), nn.CrossEntropyLoss(torch.rand(3))
    module.ema = torch.optim.swa_utils.AveragedModel(tiny())
    arguments = argparse.Namespace(out=pathlib.Path("runs"), drive=pathlib.PureWindowsPath("C:/"))
    notes = {"hyper_parameters": Settings(args=arguments), "best": np.ones(2), "hook": Tripwire()}
    checkpoint, options = (
        {"state_dict": module.state_dict(), **notes},
        ("--backbone", "test_resnet", *SMALL),
    )
    source = imported(checkpoint, tmp_path, *options)
    assert_same(logits_in_lftl(source, photos), logits_of(module.net._orig_mod, prepared(), photos))
    ok("import", "--weights", tmp_path / "in.pt", *options, "--key", "ema", "--out", tmp_path / "e")
    assert_same(logits_in_lftl(tmp_path / "e", photos), logits_of(module.ema, prepared(), photos))
    weights, (adapted, state) = module.loss.weight.clone(), exported(source, pool, tmp_path)
    module.load_state_dict(state)
    assert torch.equal(module.loss.weight, weights)
    for model in (module.net._orig_mod, module.ema):
        assert_same(logits_in_lftl(adapted, photos), logits_of(model, prepared(), photos))
    export_model(change_classes(adapted, keep="2,0"), "state-dict", tmp_path / "two.pt")
    assert torch.equal(torch.load(tmp_path / "two.pt")["loss.weight"], weights[[2, 0]])


def test_a_head_beside_the_backbone(photos, tmp_path):
    module = nn.Sequential(collections.OrderedDict(body=tiny(0), classifier=nn.Linear(96, 3)))
    source = imported(module.state_dict(), tmp_path, "--backbone", "test_resnet", *SMALL)
    assert_same(logits_in_lftl(source, photos), logits_of(module, prepared(), photos))
    export_model(source, "state-dict", tmp_path / "out.pt")
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), module.state_dict())


def test_several_sets_of_weights(photos, tmp_path):
    first, second = tiny(), tiny(2)
    options = ("--backbone", "test_resnet", *SMALL)
    both = {"model": first.state_dict(), "model_ema": second.state_dict()}
    source = imported(both, tmp_path, *options, "--key", "model_ema")
    assert_same(logits_in_lftl(source, photos), logits_of(second, prepared(), photos))
    flat = first.state_dict(prefix="student.") | second.state_dict(prefix="teacher.")
    for state in (flat, {"a": first.state_dict(), "b": second.state_dict()}):
        torch.save(state, tmp_path / "w.pt")
        assert "--key" in refused(
            "import", "--weights", tmp_path / "w.pt", *options, "--out", tmp_path / "x"
        )


def test_the_backbone_is_guessed_and_a_misfit_is_named(tmp_path):
    state = torchvision.models.shufflenet_v2_x0_5(num_classes=3).state_dict(prefix="module.")
    torch.save(state, tmp_path / "w.pt")
    architecture = import_model(weights=tmp_path / "w.pt", crop=32).model.architecture
    assert (architecture.library, architecture.backbone) == ("torchvision", "shufflenet_v2_x0_5")
    with pytest.raises(
        LftlError, match=r"shape \(58, 24, 1, 1\).*It fits torchvision:shufflenet_v2_x0_5"
    ):
        import_model(weights=tmp_path / "w.pt", backbone="shufflenet_v2_x1_0")
    torch.save(torchvision.models.resnet34().state_dict(), tmp_path / "deeper.pt")
    with pytest.raises(LftlError, match=r"has no layer1\.2.*It fits torchvision:resnet34"):
        import_model(weights=tmp_path / "deeper.pt", backbone="torchvision:resnet18")


def test_the_guess_looks_through_all_of_timms_families(tmp_path):
    """Some of them compute with their weights while they are built."""
    torch.save(timm.create_model("dla46x_c", num_classes=3).state_dict(), tmp_path / "w.pt")
    assert (
        import_model(weights=tmp_path / "w.pt", crop=32).model.architecture.backbone == "dla46x_c"
    )


def test_torchvisions_resize_follows_its_weights(tmp_path):
    torch.save(torchvision.models.mobilenet_v2().state_dict(), tmp_path / "w.pt")
    for backbone, resize in {"mobilenet_v2": 232, "mobilenet_v2.IMAGENET1K_V1": 256}.items():
        assert (
            import_model(weights=tmp_path / "w.pt", backbone=backbone).model.preprocessing.resize
            == resize
        )


CODE = """
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 4, 8, 8), nn.Linear(64, 3)
    def forward(self, x):
        return self.fc(self.conv(x).relu().view(x.size(0), -1)).softmax(dim=1)
"""


def probabilities(checkpoint, photos):
    return torch.from_numpy(logits_in_lftl(checkpoint, photos)).softmax(dim=1).numpy()


@pytest.mark.parametrize("name", ["team_model:Net", "team_model.py:Net", "team_model.pt2"])
def test_the_users_own_code_runs_only_when_named(name, photos, pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    pathlib.Path("team_model.py").write_text(CODE)
    exec(CODE, names := {})
    model, batch = names["Net"](), ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (torch.ones(2, 3, 32, 32),), dynamic_shapes=batch)
    torch.export.save(program, "team_model.pt2")
    source = imported(model.state_dict(prefix="module."), tmp_path, "--module", name, *SMALL)
    assert_same(probabilities(source, photos), logits_of(model, prepared(), photos))
    monkeypatch.setattr(own_modules, "_registered", {})
    adapt = ("adapt", "--cur", source, "--pool", pool, "--set", "depth=backbone", "--out", "r1")
    assert "Give --module" in refused(*adapt)
    ok(*adapt, "--module", name)
    monkeypatch.setattr(own_modules, "_registered", {})
    monkeypatch.setenv("LFTL_MODULE", name)
    ok("export", "--cur", "r1", "--out", "out.pt")
    nn.DataParallel(model).load_state_dict(torch.load("out.pt"))
    assert_same(probabilities("r1", photos), logits_of(model.cpu(), prepared(), photos))
    ok("export", "--cur", "r1", "--format", "pt2", "--out", "out.pt2")
    images = torch.randn(5, 3, 32, 32)
    torch.testing.assert_close(torch.export.load("out.pt2").module()(images), model(images))


def test_an_onnx_file_is_picked_for_adapted_and_given_back(r0, photos, pool, tmp_path):
    model, example = nn.Sequential(to_module(r0), nn.Softmax(1)), (torch.ones(1, 3, 32, 32),)
    torch.onnx.export(model.eval(), example, tmp_path / "in.onnx", input_names=["x"], verbose=False)
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    given = ("--weights", tmp_path / "in.onnx", "--classes", tmp_path / "classes.txt")
    ok("import", *given, *SMALL, "--out", source := tmp_path / "r0")
    assert_same(probabilities(source, photos), logits_of(model, prepared(), photos))
    labels = answers_for(rounds.score(source, pool=pool, budget=20).images)
    adapted = rounds.adapt(source, labels, pool=pool)
    assert rounds.evaluate(adapted).accuracy > rounds.evaluate(source, pool).accuracy + 0.1
    with pytest.raises(LftlError, match="only go back as ONNX"):
        export_model(adapted, "state-dict", tmp_path / "w.pt")
    export_model(adapted := change_classes(adapted, add="ring"), "onnx", tmp_path / "out.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")

    class Session(nn.Module):
        def forward(self, images):
            rows = [session.run(None, {"x": image[None].numpy()})[0] for image in images]
            return torch.from_numpy(np.vstack(rows))

    assert_same(probabilities(adapted, photos), logits_of(Session(), prepared(), photos))
    again = import_model(weights=tmp_path / "out.onnx").model
    assert (again.classes, again.preprocessing) == (
        adapted.model.classes,
        adapted.model.preprocessing,
    )


def test_a_timm_folder_comes_in_and_goes_out_for_a_pipeline(r0, photos, tmp_path):
    export_model(r0, "hf", tmp_path / "hf")
    source = import_model(hub=tmp_path / "hf")
    assert source.model.classes == CLASSES
    assert_same(logits_in_lftl(source, photos), logits_in_lftl(r0, photos))
    answers = transformers.pipeline("image-classification", str(tmp_path / "hf"))(
        list(map(str, photos))
    )
    scores = [
        [next(e["score"] for e in a if e["label"] == name) for name in CLASSES] for a in answers
    ]
    assert_same(np.array(scores), probabilities(r0, photos))


@pytest.fixture
def vit_folder(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    model = transformers.ViTForImageClassification(
        transformers.ViTConfig(initializer_range=0.2, **sizes)
    )
    model.save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "vit"
    )
    return model.eval(), tmp_path / "vit"


def test_a_vit_classifier_guides_by_its_class_token(vit_folder):
    (model, folder), images = vit_folder, torch.randn(2, 3, 32, 32)
    expected = model.vit(images).last_hidden_state[:, 0]
    torch.testing.assert_close(load_guide(str(folder), 32)[0](images), expected)


def test_a_hub_folder_follows_changed_classes_and_inputs(vit_folder, photos, tmp_path):
    source = change_classes(import_model(hub=vit_folder[1], resize=40, crop=32, std=0.2), add="new")
    export_model(source, "hf", tmp_path / "out")
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "out"))
    assert json.loads((tmp_path / "out/config.json").read_text())["id2label"]["2"] == "new"
    own = logits_of(pipeline.model, lambda i: pipeline.image_processor(i).pixel_values[0], photos)
    assert_same(logits_in_lftl(source, photos), own, 0.1)


@pytest.mark.parametrize("backbone", ["dla46_c", "deit_tiny_distilled_patch16_224", "repvit_m0_9"])
def test_a_source_model_with_an_unusual_head_exports(backbone, photos, pool):
    settings = TINY | {"backbone": backbone, "source_epochs": 1, "source_frozen": 1, "resize": 32}
    source = rounds.train_source(pool, **settings)
    inputs = source.model.preprocessing
    steps = [
        transforms.Resize((32, 32)),
        transforms.ToTensor(),
        transforms.Normalize(inputs.mean, inputs.std),
    ]
    own = logits_of(to_module(source), transforms.Compose(steps), photos)
    assert np.allclose(logits_in_lftl(source, photos), own, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "way_in"),
    [
        ("m.keras", "ONNX"),
        ("m.pt2", "--module"),
        ("ultralytics", "yolo export"),
        ("fastai", "learn.model"),
        ("script", "TorchScript"),
    ],
)
def test_other_forms_are_named_with_their_way_in(name, way_in, tmp_path, monkeypatch):
    (file := tmp_path / name).touch()
    if name == "script":
        torch.jit.script(nn.Linear(2, 2)).save(file)
    elif "." not in name:
        monkeypatch.setitem(sys.modules, name, package := type(sys)(name))
        package.Model = type("Model", (), {"__module__": name})
        torch.save({"model": package.Model()}, file)
    assert way_in in refused("import", "--weights", file, "--out", tmp_path / "r0")
