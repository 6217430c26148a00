"""Synthetic pictures and records, tiny SmolVLM-style models with random weights, and a web server on loopback."""

import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

SMOL_TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role | capitalize }}:"
    "{% if message.content[0].type != 'image' %} {% endif %}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def picture(seed=0, size=(40, 30)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def encoded(image, format="PNG", **options):
    with io.BytesIO() as file:
        image.save(file, format, **options)
        return file.getvalue()


def write_picture(path, seed=0, size=(40, 30)):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(picture(seed, size)))
    return path


def same_pixels(first, second):
    return np.array_equal(np.asarray(first), np.asarray(second))


def record(image=None, question="<image>\nWhat is it?", answer="Noise.", **extra):
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    return {**({} if image is None else {"image": image}), "conversations": turns, **extra}


def write_records(folder, records, name="llava.json"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(map(json.dumps, records)) if name.endswith("l") else json.dumps(records))
    return folder


def write_corpus(folder):
    """Rows of one image, none, two, and one in a second turn."""
    for number, size in enumerate([(40, 30), (30, 64), (50, 50)]):
        write_picture(folder / f"{number}.png", number, size)
    longer = record("2.png", "Hello.", "Hi!", id="later")
    longer["conversations"] += record(None, "And this? <image>", "More noise, again.")["conversations"]
    records = [record("0.png", id="one"), record(None, "Two and two?", "4", id="none")]
    return write_records(folder, [*records, record(["1.png", "0.png"], "<image><image>Same?", "No.", id="two"), longer])


def say(role, *parts):
    """A message; None stands for an image."""
    content = [{"type": "image"} if part is None else {"type": "text", "text": part} for part in parts]
    return {"role": role, "content": content}


def outline(row):
    """Each message as its role and its parts, with None for an image."""
    return [(message["role"], *(part["text"] for part in message["content"])) for message in row["messages"]]


def continuations(batch, prompt):
    """The labels that follow these ids without a gap, in each row of the batch that begins with them and has some."""
    rows = zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)
    after = ([*labels[len(prompt) :], -100] for ids, labels in rows if ids[: len(prompt)] == prompt)
    return [labels[: labels.index(-100)] for labels in after if labels[0] != -100]


def stock_processor(name):
    from transformers import Idefics3ImageProcessor, Idefics3Processor

    from polycorpus.scripts.demos.tokenizer import byte_tokenizer
    from polycorpus.scripts.demos.vision import tiny_llava_processor

    if name == "llava":
        return tiny_llava_processor()
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    return Idefics3Processor(
        Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32}),
        byte_tokenizer("<global-img>", *tiles, template="$A"),
        image_seq_len=4,
        chat_template=SMOL_TEMPLATE,
    )


def tiny_model(stock):
    import torch
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration, LlavaProcessor

    from polycorpus.scripts.demos.vision import LAYERS, tiny_llava

    if isinstance(stock, LlavaProcessor):
        return tiny_llava(stock)
    torch.manual_seed(0)
    pad = {"pad_token_id": stock.tokenizer.pad_token_id}
    config = Idefics3Config(
        vision_config={"image_size": 32, "patch_size": 8, **LAYERS},
        text_config={"model_type": "llama", "vocab_size": len(stock.tokenizer), **pad, **LAYERS},
        image_token_id=stock.image_token_id,
        scale_factor=2,
        **pad,
    )
    return Idefics3ForConditionalGeneration(config)


def save_checkpoint(name, folder):
    stock = stock_processor(name)
    stock.save_pretrained(folder)
    tiny_model(stock).save_pretrained(folder)
    return folder


@contextmanager
def web_server(respond):
    """`respond(path, times_asked_before)` gives (status, body) or (status, body, headers). Yields (address, paths)."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, body, *headers = respond(self.path, asked.count(self.path) - 1)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, request, address):
            """A client that has timed out is gone by the time of the answer."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def stage_docs(folder):
    from transformers import CLIPImageProcessor

    from polycorpus.scripts.demos.tokenizer import byte_tokenizer

    write_corpus(folder / "photos")
    write_picture(folder / "cat.jpg")
    save_checkpoint("idefics3", folder / "HuggingFaceTB/SmolVLM-256M-Instruct")
    CLIPImageProcessor().save_pretrained(folder / "openai/clip-vit-base-patch32")
    byte_tokenizer(template="$A").save_pretrained(folder / "HuggingFaceTB/SmolLM2-135M")
