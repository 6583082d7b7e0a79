"""Each family of models comes in with its logits, takes both kinds of round, and goes back.

One in a few runs by default. LFTL_SWEEP=1 runs them all.
"""

import os

import pytest
import timm
import torch
import torchvision
import transformers
from helpers import (
    CLASSES,
    answers_for,
    assert_same,
    changed_parameters,
    lively,
    logits_in_lftl,
    logits_of,
)

from lftl import LftlError, rounds
from lftl.data.pool import open_pool
from lftl.porting import export_model, import_model

TORCHVISION = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet* inception_v3
    maxvit_t mnasnet0_5* mobilenet_v2 mobilenet_v3_small* regnet_x_400mf regnet_y_400mf resnet18
    resnext50_32x4d shufflenet_v2_x0_5 swin_t swin_v2_t vgg11_bn vit_b_32 wide_resnet50_2"""
TIMM = """
    beit_base_patch16_224 cait_xxs24_224 coat_lite_tiny convmixer_1024_20_ks9_p14 convnextv2_atto
    crossvit_tiny_240 cs3darknet_focus_s deit_tiny_distilled_patch16_224* densenet121 dla46_c*
    edgenext_xx_small efficientformer_l1 efficientvit_m0 eva02_tiny_patch14_224 fastvit_t8
    ghostnet_050 hrnet_w18_small levit_128s mixer_s32_224 mobilenetv4_conv_small mobileone_s0
    mobilevit_xxs nf_regnet_b0 pit_ti_distilled_224 poolformer_s12 pvt_v2_b0 regnety_002 repvgg_a0
    repvit_m0_9 res2net50_26w_4s resnest14d rexnet_100 seresnet18 swin_tiny_patch4_window7_224
    swinv2_cr_tiny_224 tf_efficientnet_b0 tiny_vit_5m_224 vit_tiny_r_s16_p8_224
    xcit_nano_12_p16_224"""
_ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
_SQUARE = {"size": {"height": 32, "width": 32}}
_CROPPED = {"crop_size": {"height": 32, "width": 32}}
TRANSFORMERS = {  # the configuration and the processor's settings
    "ViT*": (_ENCODER | {"patch_size": 8}, "ViT", _SQUARE),
    "DeiT": (
        _ENCODER | {"patch_size": 8},
        "DeiT",
        {"size": {"height": 36, "width": 36}} | _CROPPED,
    ),
    "Beit": (_ENCODER | {"patch_size": 8}, "Beit", _SQUARE | _CROPPED),
    "Swin": (
        {"embed_dim": 6, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4, "image_size": 32},
        "ViT",
        _SQUARE,
    ),
    "ResNet": (
        {"hidden_sizes": [8, 16], "depths": [1, 1]},
        "ConvNext",
        {"size": {"shortest_edge": 32}},
    ),
    "ConvNext": (
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        "ConvNext",
        {"size": {"shortest_edge": 32}},
    ),
    "EfficientNet": (
        {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320, "image_size": 64},
        "EfficientNet",
        {"size": {"height": 64, "width": 64}, "rescale_offset": True, "rescale_factor": 1 / 127.5},
    ),
    "Levit*": (
        {"image_size": 64, "depths": [1] * 3},
        "Levit",
        {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}},
    ),
    "MobileViT": (
        {"image_size": 64},
        "MobileViT",
        {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}},
    ),
}
CROPS = {
    "inception_v3": 96,
    "maxvit_t": 224,
    "crossvit_tiny_240": 240,
    "eva02_tiny_patch14_224": 56,
}
CROPS |= dict.fromkeys(
    ["efficientformer_l1", "efficientvit_m0", "swin_tiny_patch4_window7_224"], 224
)


def swept(names):
    return [
        name.rstrip("*") for name in names if name.endswith("*") or os.environ.get("LFTL_SWEEP")
    ]


@pytest.fixture(scope="module")
def small_pool(pool):
    return open_pool(sorted(pool.glob("*/*"))[::5])


def adapted_twice(source, pool):
    """In the processor's own precision."""
    labels, quick = answers_for(pool.ids), {"pool": pool, "guide": "none"}
    head = rounds.adapt(source, labels, depth="head", **quick)
    # In train mode, in which some models return more than their logits.
    steps = {"schedule": "steps", "steps": 1, "labelled_batch_size": 4, "freeze_batch_norm": False}
    deep = rounds.adapt(head, depth="backbone", warm_up_epochs=0, lr=1e-4, beta_replay=0, **steps)
    assert any(name.startswith("backbone") for name in changed_parameters(head, deep))
    return deep


def round_trip(build, prepare, backbone, crop, photos, pool, folder):
    model = lively(build(), (3, crop, crop))
    torch.save(model.state_dict(), folder / "in.pt")
    source = import_model(weights=folder / "in.pt", backbone=backbone, classes=CLASSES, crop=crop)
    prepare = prepare(source.model.preprocessing.resize)
    assert_same(logits_in_lftl(source, photos), logits_of(model, prepare, photos))
    export_model(adapted := adapted_twice(source, pool), "state-dict", folder / "out.pt")
    (fresh := build()).load_state_dict(torch.load(folder / "out.pt"))
    assert_same(logits_in_lftl(adapted, photos), logits_of(fresh, prepare, photos))
    for file in folder.iterdir():
        file.unlink()  # together they would take gigabytes


@pytest.mark.parametrize("name", swept(TORCHVISION.split()))
def test_torchvision(name, photos, small_pool, tmp_path):
    crop = CROPS.get(name, 64)
    options = {"image_size": crop} if name.startswith("vit") else {}
    if name in ("googlenet", "inception_v3"):  # as their pretrained weights build them
        options = {
            "transform_input": True,
            "aux_logits": name != "googlenet",
            "init_weights": False,
        }

    def build():
        return torchvision.models.get_model(name, num_classes=3, **options)

    def prepare(resize):
        transforms = torchvision.models.get_model_weights(name).DEFAULT.transforms
        assert resize == round(crop * transforms().resize_size[0] / transforms().crop_size[0])
        return transforms(crop_size=crop, resize_size=resize)

    round_trip(build, prepare, f"torchvision:{name}", crop, photos, small_pool, tmp_path)


@pytest.mark.parametrize("name", swept(TIMM.split()))
def test_timm(name, photos, small_pool, tmp_path):
    crop, config = CROPS.get(name, 64), timm.get_pretrained_cfg(name)
    options = {"img_size": crop} if config.fixed_input_size else {}

    def build():
        return timm.create_model(name, num_classes=3, **options)

    def prepare(resize):
        style = {key: getattr(config, key) for key in ("mean", "std", "interpolation", "crop_mode")}
        return timm.data.create_transform(crop, crop_pct=crop / (resize + 0.01), **style)

    round_trip(build, prepare, f"timm:{name}", crop, photos, small_pool, tmp_path)


@pytest.mark.parametrize("name", swept(TRANSFORMERS))
def test_transformers(name, photos, small_pool, tmp_path):
    sizes, kind, settings = TRANSFORMERS.get(name) or TRANSFORMERS[f"{name}*"]
    names = {"id2label": dict(enumerate(CLASSES)), "initializer_range": 0.2}
    config = getattr(transformers, f"{name}Config")(**sizes, **names)
    distilled = getattr(transformers, f"{name}ForImageClassificationWithTeacher", None)
    model = (distilled or transformers.AutoModelForImageClassification.from_config)(config)
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    lively(model, (3, *[sizes.get("image_size", 32)] * 2)).save_pretrained(tmp_path / "in")
    processor.save_pretrained(tmp_path / "in")

    def logits_through(model, processor):
        return logits_of(model, lambda i: processor(i, return_tensors="pt").pixel_values[0], photos)

    source = import_model(hub=tmp_path / "in")
    assert_same(logits_in_lftl(source, photos), logits_through(model, processor), 0.1)
    export_model(adapted := adapted_twice(source, small_pool), "hf", tmp_path / "out")
    pipeline = transformers.pipeline("image-classification", str(tmp_path / "out"))
    assert type(pipeline.model) is type(model)
    logits = logits_in_lftl(adapted, photos)
    assert_same(logits, logits_through(pipeline.model, pipeline.image_processor), 0.1)
    assert {entry["label"] for entry in pipeline(str(photos[0]))} == set(CLASSES)


def test_a_model_that_could_not_come_out_is_refused_on_the_way_in(tmp_path):
    model = lively(torchvision.models.squeezenet1_1(num_classes=3), (3, 64, 64))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    with pytest.raises(LftlError, match="last linear layer"):
        import_model(weights=tmp_path / "w.pt", backbone="squeezenet1_1", crop=64)
