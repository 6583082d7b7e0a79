"""What a user does without lftl: training the source model, and fine-tuning it."""

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from torch.nn import functional
from torchvision.transforms import v2

from lftl.training.devices import choose_runtime

RESNET = "resnet18"
OTHER_ARCHITECTURES = {
    "MobileNet": "mobilenetv3_large_100.ra_in1k",
    "ViT": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "ConvNeXt": "convnext_atto.d2_in1k",
}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PREPROCESSING = {
    "resize": 256,
    "crop": 224,
    "mean": MEAN,
    "std": STD,
    "interpolation": "bilinear",
    "keep_aspect": False,
}


def pretrained(architecture, classes):
    if architecture != RESNET:
        return timm.create_model(architecture, pretrained=True, num_classes=classes)
    weights = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
    model = torchvision.models.resnet18(num_classes=classes)
    model.load_state_dict({k: v for k, v in weights.items() if k[:3] != "fc."}, strict=False)
    return model


def train_source_model(task, architecture):
    """Three epochs in batches of 32: Nesterov SGD for the ResNet, AdamW for the others."""
    torch.manual_seed(0)
    model, steps = pretrained(architecture, len(task.classes)), 3 * (len(task.source) // 32)
    head = list((model.fc if architecture == RESNET else model.get_classifier()).parameters())
    body = [p for p in model.parameters() if all(p is not other for other in head)]
    groups = [{"params": body}, {"params": head}]
    if architecture == RESNET:
        optimiser = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=1e-4)
        rates = [0.004, 0.02]
    else:
        optimiser, rates = torch.optim.AdamW(groups), [2e-4, 2e-3]
    return _train(model.train(), task, task.source, optimiser, rates, steps, 32)


def fine_tune(model, task, labelled, seed):
    """60 AdamW steps of 24, with batch norm's statistics frozen."""
    torch.manual_seed(seed)
    optimiser = torch.optim.AdamW(model.parameters())
    return _train(model.eval(), task, labelled, optimiser, 1e-4, 60, 24)


def _train(model, task, examples, optimiser, rates, steps, batch_size):
    runtime = choose_runtime()
    model = runtime.place(model)
    images = [v2.functional.pil_to_tensor(_stretched(file)) for file, _ in examples]
    labels = torch.tensor([task.classes.index(label) for _, label in examples])
    augment = v2.Compose([v2.RandomCrop(224), v2.RandomHorizontalFlip(0.5 * task.flip)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps, cycle_momentum=False)
    epochs = int(np.ceil(steps * batch_size / len(images)))
    order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)])
    for rows in order.split(batch_size)[:steps]:
        batch = v2.functional.normalize(
            torch.stack([augment(images[row]) for row in rows]) / 255, MEAN, STD
        )
        with runtime.training(model):
            logits = model(batch.to(runtime.device, memory_format=torch.channels_last))
        functional.cross_entropy(logits.float(), runtime.tensor(labels[rows])).backward()
        if isinstance(optimiser, torch.optim.AdamW):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return model.cpu().eval()


def _stretched(file):
    return Image.open(file).convert("RGB").resize((256, 256), Image.Resampling.BILINEAR)
