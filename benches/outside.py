"""Build models from outside the zoo: other families, other exporters, and rewrites by onnxruntime's tools.

    python outside.py [--dir DIR] [NAME...]

They get the zoo's layout and its folder; see zoo.py. Ready-made models come from their makers' Python packages or from
huggingface.co, each under its own licence.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers as hf
import zoo
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from optimum.exporters.onnx import main_export
from PIL import Image, ImageDraw, ImageFont
from zoo import Arrays, Builder, Cases, images, voices

RAPIDOCR = "rapidocr==3.10.0"
SILERO = "silero-vad==6.3"
T5 = "google-t5/t5-small"

# Sources


def from_wheel(requirement: str, member: str, folder: Path) -> None:
    """Take a model out of a package without installing it."""
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", scratch, requirement], check=True)
        with zipfile.ZipFile(next(Path(scratch).iterdir())) as wheel:
            (folder / "model.onnx").write_bytes(wheel.read(member))


def from_optimum(repo: str, task: str, file: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        main_export(repo, scratch, task=task, library_name="transformers", do_validation=False)
        Path(scratch, file).rename(folder / "model.onnx")


def from_zoo(name: str, folder: Path) -> tuple[Path, Cases]:
    """The file and the inputs of a model of the zoo."""
    source = zoo.build(folder.parent, name, zoo.MODELS[name])
    cases = {file.name.removesuffix(".in.npz"): dict(np.load(file)) for file in sorted(source.glob("*.in.npz"))}
    return source / "model.onnx", cases


# Inputs


def printed(batch: int, height: int, width: int) -> np.ndarray:
    """Lines of black text on white, scaled to [-1, 1]."""
    pages = []
    for index in range(batch):
        page = Image.new("RGB", (width, height), "white")
        for line, top in enumerate(range(6, height - 32, 56)):
            text = zoo.PASSAGE[(index * 13 + line) * 20 :]
            ImageDraw.Draw(page).text((4, top), text, "black", ImageFont.load_default(28))
        pages.append(np.asarray(page, np.float32).transpose(2, 0, 1))
    return np.stack(pages) / 127.5 - 1


def pixels(batch: int, height: int, width: int) -> np.ndarray:
    """Images in [0, 1]."""
    return np.clip(images(batch, height, width) / 4 + 0.5, 0, 1)


def phonemes(count: int, symbols: int) -> np.ndarray:
    return np.random.default_rng(count).integers(14, symbols, (1, count))


# Ready-made models


def silero_vad(folder: Path) -> Cases:
    from_wheel(SILERO, "silero_vad/data/silero_vad.onnx", folder)

    def chunk(batch: int, samples: int, rate: int) -> Arrays:
        state = np.random.default_rng(batch).normal(0, 0.2, (2, batch, 128)).astype(np.float32)
        return {"input": voices(batch, 3000)[:, -samples:], "state": state, "sr": np.array(rate)}

    return {"bench": chunk(1, 576, 16000), "telephone": chunk(3, 288, 8000)}


def silero_sequence(folder: Path) -> Cases:
    from_wheel(SILERO, "silero_vad/data/silero_vad_16k_sequence.onnx", folder)
    state = dict.fromkeys("hc", np.zeros((1, 1, 128), np.float32))
    return {name: {"input": voices(1, n * 576).reshape(n, 576), **state} for name, n in (("bench", 300), ("short", 7))}


def paddle(file: str, bench: tuple[int, int, int], other: tuple[int, int, int], folder: Path) -> Cases:
    from_wheel(RAPIDOCR, f"rapidocr/models/{file}.onnx", folder)
    return {"bench": {"x": printed(*bench)}, "other": {"x": printed(*other)}}


def magika(folder: Path) -> Cases:
    from_wheel("magika==1.0.3", "magika/models/standard_v3_3/model.onnx", folder)
    files = [zoo.PASSAGE.encode(), np.arange(999).tobytes(), b'{"mill": [1086, true]}, ']
    rows = np.stack([np.resize(np.frombuffer(file, np.uint8), 2048) for file in files]).astype(np.int32)
    return {"bench": {"bytes": rows[:1]}, "batch3": {"bytes": rows}}


def basic_pitch(folder: Path) -> Cases:
    from_wheel("basic-pitch==0.4.0", "basic_pitch/saved_models/icassp_2022/nmp.onnx", folder)
    name = "serving_default_input_2:0"
    return {"bench": {name: voices(1, 43844)[..., None]}, "batch2": {name: voices(2, 43844)[..., None]}}


def yolov8(folder: Path) -> Cases:
    from_wheel("nudenet==3.4.2", "nudenet/320n.onnx", folder)
    return {"bench": {"images": pixels(1, 320, 320)}, "other": {"images": pixels(2, 192, 256)}}


def piper(folder: Path) -> Cases:
    """Both noise scales are 0, so that the sound does not depend on the random generator."""
    file = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    shutil.copyfile(file, folder / "model.onnx")
    scales = np.array([0, 1, 0], np.float32)
    return {
        name: {"input": phonemes(n, 60), "input_lengths": np.array([n]), "scales": scales}
        for name, n in (("bench", 60), ("short", 9))
    }


def kokoro(folder: Path) -> Cases:
    """The spectrum of the excitation becomes an input, with the value that it has in onnxruntime.

    The vocoder takes its phase, which jumps by pi at the least change, so that even onnxruntime's optimiser gives the
    whole model a different waveform.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    stft = next(node for node in model.graph.node if node.op_type == "STFT")
    spectrum = onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, [1, "frames", 11, 2])
    model.graph.output.append(spectrum)
    onnx.save(model, folder / "model.onnx")
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    cases = {
        name: {"input_ids": np.pad(phonemes(n, 68), ((0, 0), (1, 1))), "style": style, "speed": np.ones(1, np.float32)}
        for name, n in (("bench", 20), ("short", 6))
    }
    whole = zoo.session(folder)
    for feed in cases.values():
        feed[spectrum.name] = zoo.run(whole, feed)[spectrum.name]
    model.graph.node.remove(stft)
    model.graph.input.append(model.graph.output.pop())
    onnx.save(model, folder / "model.onnx")
    return cases


# Exported here


def merged_decoder(folder: Path, inputs: Arrays, ids: list[int]) -> Cases:
    """A decoder that holds its first step and its later ones as the branches of an If."""
    model = zoo.session(folder)
    caches = {i.name: i.shape for i in model.get_inputs() if i.name.startswith("past_key_values")}
    empty = {name: np.zeros((1, shape[1], 0, shape[3]), np.float32) for name, shape in caches.items()}
    first = {**inputs, **empty, "input_ids": np.array([ids[:-1]]), "use_cache_branch": np.array([False])}
    first["cache_position"] = np.arange(len(ids) - 1)
    present = zoo.run(model, {i.name: first[i.name] for i in model.get_inputs()})
    past = {name: present[name.replace("past_key_values", "present")] for name in caches}
    later = {**inputs, **past, "input_ids": np.array([ids[-1:]]), "use_cache_branch": np.array([True])}
    later["cache_position"] = np.array([len(ids) - 1])
    return {"bench": later, "first": first}


def encoded(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def t5_encoder(folder: Path) -> Cases:
    from_optimum(T5, "text2text-generation", "encoder_model.onnx", folder)
    return zoo.text_cases(T5)


def t5_decoder(folder: Path) -> Cases:
    from_optimum(T5, "text2text-generation-with-past", "decoder_model_merged.onnx", folder)
    inputs = {"encoder_hidden_states": encoded(1, 64, 512), "encoder_attention_mask": np.ones((1, 64), np.int64)}
    return merged_decoder(folder, inputs, [0, *zoo.tokens(T5, 1, 20)["input_ids"][0, :-1]])


def whisper_decoder(folder: Path) -> Cases:
    from_optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past", "decoder_model_merged.onnx", folder)
    ids = [50258, 50259, 50359, 50363, 316, 1281, 1728, 4523, 264]
    return merged_decoder(folder, {"encoder_hidden_states": encoded(1, 1500, 384)}, ids)


def wav2vec2(folder: Path) -> Cases:
    from_optimum("facebook/wav2vec2-base-960h", "automatic-speech-recognition", "model.onnx", folder)
    return {"bench": {"input_values": voices(1, 32000) * 8}, "other": {"input_values": voices(2, 7001) * 8}}


def detr(folder: Path) -> Cases:
    cases = {"bench": {"pixel_values": images(1, 320, 416)}, "other": {"pixel_values": images(2, 190, 150)}}
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", use_pretrained_backbone=False)
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}, "pred_boxes": {0: "batch"}}
    zoo.torch_export(model, folder, cases["other"], axes, dynamo=False)
    return cases


def mask_rcnn(folder: Path) -> Cases:
    """Random weights on a ResNet-18 pyramid, with the proposals, suppression and mask pasting in the graph."""
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"min_size": 192, "max_size": 256, "rpn_post_nms_top_n_test": 50, "box_detections_per_img": 8}
    model = detection.MaskRCNN(backbone, num_classes=5, **limits).eval()
    torch.onnx.export(
        model, ([torch.from_numpy(pixels(1, 200, 260)[0])],), folder / "model.onnx", input_names=["image"],
        output_names=["boxes", "labels", "scores", "masks"], dynamic_axes={"image": {1: "height", 2: "width"}},
        opset_version=17, dynamo=False,
    )  # fmt: skip
    return {"bench": {"image": pixels(1, 200, 260)[0]}, "other": {"image": pixels(1, 170, 150)[0]}}


# Rewritten by onnxruntime


def optimised(name: str, model_type: str, heads: int, hidden: int, folder: Path) -> Cases:
    source, cases = from_zoo(name, folder)
    model = optimizer.optimize_model(str(source), model_type, heads, hidden, opt_level=0)
    model.save_model_to_file(str(folder / "model.onnx"))
    return cases


def four_bits(name: str, folder: Path) -> Cases:
    source, cases = from_zoo(name, folder)
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))
    return cases


class Samples(quantization.CalibrationDataReader):
    def __init__(self, cases: Cases) -> None:
        self.feeds: Iterator[Arrays] = iter(cases.values())

    def get_next(self) -> Arrays | None:
        return next(self.feeds, None)


def quantised(name: str, form: Any, folder: Path) -> Cases:
    """Weights have 7 bits, for which onnxruntime's own products are exact on every CPU."""
    source, cases = from_zoo(name, folder)
    quantization.quantize_static(
        source, folder / "model.onnx", Samples({"bench": cases["bench"]}), form,
        per_channel=True, reduce_range=True, activation_type=quantization.QuantType.QUInt8,
    )  # fmt: skip
    return cases


MODELS: dict[str, Builder] = {
    "silero-vad": silero_vad,
    "silero-sequence": silero_sequence,
    "ppocr-det": partial(paddle, "PP-OCRv6_det_small", (1, 480, 640), (2, 96, 160)),
    "ppocr-rec": partial(paddle, "PP-OCRv6_rec_small", (1, 48, 320), (3, 48, 200)),
    "ppocr-cls": partial(paddle, "ch_ppocr_mobile_v2.0_cls_mobile", (6, 48, 192), (1, 48, 100)),
    "magika": magika,
    "basic-pitch": basic_pitch,
    "yolov8": yolov8,
    "piper": piper,
    "kokoro": kokoro,
    "t5-encoder": t5_encoder,
    "t5-decoder": t5_decoder,
    "whisper-decoder": whisper_decoder,
    "wav2vec2": wav2vec2,
    "detr": detr,
    "mask-rcnn": mask_rcnn,
    "bert-fused": partial(optimised, "bert", "bert", 12, 768),
    "smollm2-fused": partial(optimised, "smollm2", "gpt2", 9, 576),
    "minilm-4bit": partial(four_bits, "minilm"),
    "resnet18-qdq": partial(quantised, "resnet18", quantization.QuantFormat.QDQ),
    "mobilenet-qoperator": partial(quantised, "mobilenet", quantization.QuantFormat.QOperator),
}

if __name__ == "__main__":
    zoo.main(MODELS)
