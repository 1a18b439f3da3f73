"""A small language model: torchrun --nproc-per-node 2 train.py [STEPS]. Run it again to resume."""

import os
import sys

import numpy as np
import torch
import torch.distributed as dist
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from torch import nn

import datalayer

WEIGHTS = {"prose": 3, "code": 1}  # Each is corpus/NAME.jsonl. The weights are shares of the tokens.
VOCABULARY, EOS, LENGTH, WIDTH, HEADS, GLOBAL_BATCH, SAVE_EVERY = 1024, 0, 128, 64, 4, 16, 10
storage = datalayer.open_storage("cache")  # One rank builds each dataset, and the others wait for it.


@storage.cacheable("tokenizer", "v1")
def train_tokenizer(texts):
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(iter(texts), VOCABULARY, special_tokens=["<eos>"], show_progress=False)
    yield tokenizer.to_str()


def tokenize(texts, tokenizer_json):
    tokenizer = Tokenizer.from_str(tokenizer_json)
    for batch in texts.stream().batches(256):
        yield from ({"tokens": np.array(each.ids, "int32")} for each in tokenizer.encode_batch(list(batch)))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, segment_ids, positions):
        """The loss. A token sees only earlier ones of its own document, and padding is not predicted."""
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril().repeat_interleave(HEADS, 0)
        logits = self.head(self.layers(self.tokens(tokens) + self.positions(positions), mask=~visible))
        counts = (segment_ids[:, 1:] == segment_ids[:, :-1]) & (segment_ids[:, 1:] > 0)
        loss = nn.functional.cross_entropy(logits[:, :-1][counts], tokens[:, 1:][counts], reduction="sum")
        return loss / tokens.numel()  # Not counts.sum(), which would weigh the ranks' tokens unequally.


def mixed_rows():
    texts = [storage.import_files(f"corpus/{name}.jsonl", name, "v1").select("text") for name in WEIGHTS]
    tokenizer_json = train_tokenizer(datalayer.concat(texts))[0]
    packed = []
    for name, each in zip(WEIGHTS, texts, strict=True):
        documents = storage.cacheable(f"{name}-tokens", "v1")(tokenize)(each, tokenizer_json)
        packed.append(documents.pack("tokens", length=LENGTH, eos=EOS))
    return datalayer.mix(packed, list(WEIGHTS.values()))


def main(steps):
    stream = mixed_rows().stream(shuffle=True, rank="auto", epochs=None)
    if GLOBAL_BATCH % stream.world_size:
        sys.exit(f"{stream.world_size} processes cannot share a batch of {GLOBAL_BATCH} rows equally.")
    loader = stream.to_torch_loader(GLOBAL_BATCH // stream.world_size)

    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    parts = {"model": model.module, "optimizer": optimizer, "loader": loader}
    saved = torch.load("checkpoint.pt", "cpu") if os.path.exists("checkpoint.pt") else {"step": 0}
    for name in parts.keys() & saved.keys():
        parts[name].load_state_dict(saved[name])

    for step, batch in zip(range(saved["step"] + 1, steps + 1), loader, strict=False):
        loss = model(*(batch[key].to(device, torch.long) for key in ("tokens", "segment_ids", "positions")))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0 and (step % SAVE_EVERY == 0 or step == steps):
            torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, "next.pt")
            os.replace("next.pt", "checkpoint.pt")  # So a kill never leaves half a checkpoint.
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(steps=int(sys.argv[1]) if len(sys.argv) > 1 else 200)
