"""How `compact` is trained: the backbone on perspective views, its tokens on fisheye and mixed ones, then both."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MethodType

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.compact import Compact, MatchHead, frozen_encoder
from fisheye3r_ros.models.encoder import Stem
from fisheye3r_ros.models.hub import find_checkpoint
from fisheye3r_ros.models.loading import find_tokens
from fisheye3r_ros.models.precision import choose_precision
from fisheye3r_ros.models.tokens import Tokens, fingerprint
from fisheye3r_ros.training import stock
from fisheye3r_ros.training.batches import Batch, Diet, stream
from fisheye3r_ros.training.loop import Run, optimise
from fisheye3r_ros.training.losses import Scaffold, match_losses, output_losses, overshoot_losses
from fisheye3r_ros.training.muon import Muon

PERSPECTIVE = Diet(lengths=(1, 2, 2, 3, 3, 6, 6, 6, 9, 9, 18))
FISHEYE = Diet(lengths=(1, 3, 3, 6, 6, 9), fisheye_shares=(1, 1, 0.65), batches=7)
WEIGHTS_FILE, TOKENS_FILE, STOCK = "compact.safetensors", "tokens.safetensors", "stock"
BETAS = 0.9, 0.98
TOKEN_DRAWS = 10**9  # where the tokens' scenes start, far from the backbone's


def _sized(diet: Diet, device: torch.device) -> Diet:
    if device.type == "cuda":
        return diet
    return replace(diet, lengths=tuple(n for n in diet.lengths if n <= 6), scenes=2, views=6, batches=2, samples=1)


def untrained(device: torch.device) -> Compact:
    torch.manual_seed(0)
    network = Compact()
    for name, parameter in network.named_parameters():
        if name.endswith(("proj.weight", "fc2.weight", "out.weight", "coarse.weight", "blend.4.weight")):
            parameter.detach().mul_(0.1)
    nn.init.normal_(network.view_slots, std=0.2)
    network.encoder = frozen_encoder(device)
    return network.to(device)


def save_weights(network: Compact, path: Path) -> None:
    state = {name: x.half().cpu() for name, x in network.state_dict().items() if not name.startswith("encoder.")}
    with atomically(path) as scratch:
        scratch.write_bytes(save(state))


def _compile_blocks(network: Compact) -> None:
    """Two graphs serve every layer and every shape, because each block is called in just one way."""
    compiled = torch.compile(Block.forward, dynamic=True)

    def forward(block: Block, x: Tensor, *_: None) -> Tensor:
        with torch.set_grad_enabled(x.requires_grad):
            return compiled(block, x.clone() if x.requires_grad else x.detach())

    for block in (*network.encoder.blocks, *network.trunk):
        block.forward = MethodType(forward, block)


def _optimisers(network: Compact, parameters: list[nn.Parameter], rate: float) -> list[Optimizer]:
    matrices = [x for x in (*network.trunk.parameters(), network.embed.weight) if x.ndim == 2]
    others = [x for x in parameters if x.requires_grad and all(x is not matrix for matrix in matrices)]
    return [Muon(matrices, 0.01 * rate, 0.02), AdamW(others, 1e-3 * rate, BETAS, weight_decay=0.01, fused=True)]


def train_backbone(run: Run) -> None:
    network, scaffold, diet = untrained(run.device), Scaffold().to(run.device), _sized(PERSPECTIVE, run.device)
    if run.device.type == "cuda":
        _compile_blocks(network)
    optimisers = _optimisers(network, [*network.parameters(), *scaffold.parameters()], rate=1)

    def losses(batch: Batch) -> dict[str, Tensor]:
        with run.autocast():
            stem = network.encoder.stem(batch.images)
            layers = network.trunk_layers(stem, None)
            output, inner = network.read_out(layers, stem.grid), scaffold(network, layers, batch)
        return output_losses(output, batch) | match_losses(output, batch) | inner

    optimise(
        run,
        "backbone",
        optimisers,
        lambda step: stream(diet, run.device, step, run.workers),
        losses,
        lambda: save_weights(network, run.folder / WEIGHTS_FILE),
    )


def train_tokens(run: Run, weights: Path) -> None:
    torch.manual_seed(0)
    network, diet = Compact.load(find_checkpoint(weights), run.device, torch.float32), _sized(FISHEYE, run.device)
    tokens = Tokens.initial(network)
    tokens.start_from_patches(network, next(stream(diet, run.device, TOKEN_DRAWS - 1)).images[:8, :2])
    tokens.attach(network)

    def losses(batch: Batch) -> dict[str, Tensor]:
        with run.autocast():
            output = network(batch.images, batch.fisheye)
        return output_losses(output, batch)

    optimise(
        run,
        "tokens",
        [Adam([tokens.tensors[name] for name in network.adapted_blocks()], 0.06, BETAS, fused=True)],
        lambda step: stream(diet, run.device, TOKEN_DRAWS + step, run.workers),
        losses,
        lambda: tokens.write(run.folder / TOKENS_FILE),
    )


def train_together(run: Run, weights: str, token_setting: str) -> None:
    """Go on from trained weights and tokens, on stored batches. The encoder's tokens stay, to save time."""
    torch.manual_seed(0)
    network = Compact.load(find_checkpoint(weights), run.device, torch.float32).requires_grad_().train()
    network.encoder = frozen_encoder(run.device, choose_precision("auto", run.device))
    if not (tokens := find_tokens(token_setting, network)[0]):
        raise Fisheye3RError(f"{weights} has no shipped tokens: put it and its own in {run.folder}")
    head = network.match_head or MatchHead().to(run.device)
    learnt = [tensor.requires_grad_() for name, tensor in tokens.tensors.items() if name.startswith("trunk.")]
    with run.autocast():
        tokens.attach(network)
    trained = [x for name, x in network.named_parameters() if not name.startswith("match_head.")]
    network.match_head = head
    optimisers = [
        *_optimisers(network, trained, rate=0.15),
        AdamW(head.parameters(), 1.5e-3, BETAS, weight_decay=0.1, fused=True),
        Adam(learnt, 0.02, BETAS, fused=True),
    ]

    def losses(batch: Batch) -> dict[str, Tensor]:
        with run.autocast():
            output = network.decode(Stem(batch.images, batch.grid), batch.fisheye.cpu().numpy())
        return output_losses(output, batch) | overshoot_losses(output, batch) | match_losses(output, batch)

    def export() -> None:
        save_weights(network, run.folder / WEIGHTS_FILE)
        replace(tokens, fingerprint=fingerprint(network)).write(run.folder / TOKENS_FILE)

    batches = partial(stock.shuffled, run.folder / STOCK, run.device)
    optimise(replace(run, batches=3, warm_up=30, replay=False), "together", optimisers, batches, losses, export)
