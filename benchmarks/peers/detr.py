"""facebook/detr-resnet-50 on the ResNet of transformers. The checkpoint names its backbone's layers as timm does."""

import json
from pathlib import Path

import transformers as hf
from huggingface_hub import hf_hub_download

NAME = "facebook/detr-resnet-50"


def backbone_names() -> dict[str, str]:
    names = {"conv1": "embedder.embedder.convolution", "bn1": "embedder.embedder.normalization"}
    parts = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
    for n in range(3):
        parts |= {f"conv{n + 1}": f"layer.{n}.convolution", f"bn{n + 1}": f"layer.{n}.normalization"}
    for stage in range(4):
        names |= {
            rf"layer{stage + 1}.(\d).{old}": rf"encoder.stages.{stage}.layers.\1.{new}" for old, new in parts.items()
        }
    return {f"backbone.conv_encoder.model.{old}": f"backbone.model.{new}" for old, new in names.items()}


def load_detr() -> hf.DetrForObjectDetection:
    settings = json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())
    del settings["backbone"]
    config = hf.DetrConfig(**settings, backbone_config=hf.ResNetConfig(out_features=["stage4"]))
    model, report = hf.DetrForObjectDetection.from_pretrained(
        NAME, config=config, key_mapping=backbone_names(), output_loading_info=True
    )
    if report["missing_keys"]:
        raise RuntimeError(f"These weights were not found: {sorted(report['missing_keys'])}")
    return model
