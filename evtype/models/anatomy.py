"""Take a Hugging Face causal language model apart into a `Network`, and check the result.

Nothing here knows an architecture. One plain forward pass shows which modules feed which, and
transformers' attention interface shows the queries, keys and values. The model is not changed:
where a module must stop early, a shallow copy of it shares its weights.
"""

import copy
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from evtype.errors import EvtypeError
from evtype.formats.tree import Tree, grow_tree
from evtype.models.gpt import Geometry
from evtype.models.network import QKV, Layer, Map, Network, Shape
from evtype.training.layers import frozen_linear

PROBE_LENGTH = 7
TANH_GELUS = ("NewGELUActivation", "GELUTanh", "FastGELUActivation", "AccurateGELUActivation")


class Call(NamedTuple):
    module: Any
    given: Any  # The hidden states.
    result: Any
    options: dict[str, Any]


Calls = dict[nn.Module, Call]  # In the order in which they returned.


class Unfit(Exception):
    """Says what about a model does not fit."""


def _hand_over(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, *_: Any, **options: Any) -> Any:
    """An attention function that computes nothing, and returns its inputs in place of a pattern."""
    return q.transpose(1, 2), (q, k, v, options)


AttentionInterface.register("evtype", _hand_over)


@torch.no_grad()
def public_network(model: Any) -> Network:
    vocabulary = model.get_input_embeddings().weight
    tokens = (torch.arange(PROBE_LENGTH, device=vocabulary.device) * 37 + 5)[None] % len(vocabulary)
    try:
        calls = _trace(model, tokens)
        network = _network(model, calls)
        _check(network, tokens, calls[model].result.logits)
    except (Unfit, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = error if isinstance(error, Unfit) else "its layers are of an unknown kind"
        raise EvtypeError(
            f"Models of the architecture {model.config.model_type} cannot be patched: {cause}. "
            "Choose another, such as GPT-2, Llama, Qwen, GPT-NeoX or Gemma."
        ) from None
    return network


def _trace(model: nn.Module, tokens: Tensor) -> Calls:
    calls: Calls = {}

    def note(module: nn.Module, arguments: Any, options: Any, result: Any) -> None:
        given = arguments[0] if arguments else options.get("hidden_states")
        result = result[0] if isinstance(result, tuple) else result
        calls[module] = Call(module, given, result, options)

    with ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        model(input_ids=tokens, use_cache=False)
    return calls


def _children(parent: nn.Module, calls: Calls) -> list[Call]:
    own = set(parent.children())
    return [call for module, call in calls.items() if module in own]


def _with(module: nn.Module, changes: dict[nn.Module, nn.Module]) -> Any:
    """A shallow copy in which some children are replaced."""
    twin = copy.copy(module)
    twin._modules = {name: changes.get(child, child) for name, child in module._modules.items()}  # type: ignore[arg-type]
    return twin


def _doing(module: nn.Module, forward: Callable[..., Any]) -> nn.Module:
    twin = copy.copy(module)
    twin.forward = forward
    return twin


def _chain(modules: Iterable[Map]) -> Map:
    steps = [step for step in modules if not isinstance(step, nn.Dropout)]
    return lambda x: reduce(lambda x, step: step(x), steps, x)


def _network(model: Any, calls: Calls) -> Network:
    config, body = model.config, model.get_decoder()
    lists = [each for each in body.children() if isinstance(each, nn.ModuleList)]
    stack = next((each for each in lists if len(each) == config.num_hidden_layers), None)
    if stack is None:
        raise Unfit("it is not one stack of layers")
    context = getattr(config, "max_position_embeddings", None) or sys.maxsize
    layers, windows = zip(*(_layer(each, calls, config) for each in stack), strict=True)
    if None in windows:  # It limits attention in a way that only its own masks know of.
        limits = (getattr(config, name, 0) for name in ("sliding_window", "attention_chunk_size"))
        context = min([context, *filter(None, limits)])
    last = calls[stack[-1]].result
    final_norm = [call.module for call in _children(body, calls) if call.given is last]

    def enter(tokens: Tensor, tree: Tree) -> list[Call]:
        """Run the model without its layers, and note what each of them would be given."""
        found: list[Call] = []

        def skip(x: Tensor, *_: Any, **options: Any) -> Tensor:
            found.append(Call(body, x, x, options))
            return x

        _with(body, {stack: nn.ModuleList(_doing(each, skip) for each in stack)})(
            input_ids=tokens,
            position_ids=torch.tensor(tree.depth, device=tokens.device)[None],
            attention_mask=torch.ones_like(tokens),
            use_cache=False,
        )
        return found

    def place(tree: Tree) -> list[Geometry]:
        entered = enter(
            torch.zeros(1, len(tree.depth), dtype=torch.long, device=model.device), tree
        )
        distance, x = torch.tensor(tree.depth[:, None] - tree.depth), entered[0].given
        masks = {
            window: torch.where(
                torch.tensor(tree.sees) & (distance < (window or sys.maxsize)), 0.0, -torch.inf
            ).to(x)
            for window in set(windows)
        }
        places = []
        for call, window in zip(entered, windows, strict=True):
            cos, sin = call.options.get("position_embeddings") or (x[..., :0], x[..., :0])
            unturned = (0, layers[0].shape.d_head - cos.shape[-1])
            cos, sin = nn.functional.pad(cos, unturned, value=1), nn.functional.pad(sin, unturned)
            places.append(Geometry(cos[0, :, None], sin[0, :, None], masks[window]))
        return places

    return Network(
        layers=[replace(each, shape=each.shape._replace(context=context)) for each in layers],
        embed=lambda tokens, tree: enter(tokens, tree)[0].given,
        place=place,
        final_norm=_chain(final_norm),
        head=model.get_output_embeddings(),
        weights=[*model.parameters()],
        softcap=getattr(config, "final_logit_softcapping", None),
    )


def _layer(layer: nn.Module, calls: Calls, config: Any) -> tuple[Layer, int | None]:
    """The layer, and how far back it sees: 0 without a limit, and None if it does not say."""
    steps = _children(layer, calls)
    with_parts = [call for call in steps if _linear_calls(call.module, calls)]
    if len(with_parts) != 2 or any(isinstance(call.module, nn.Linear) for call in steps):
        raise Unfit("a layer is not one attention module and one MLP module")
    attention, mlp = with_parts
    others = [call for call in steps if call is not attention and call is not mlp]

    def before(call: Call) -> tuple[list[nn.Module], Tensor]:
        norms = [each for each in others if each.result is call.given is not each.given]
        return [each.module for each in norms], norms[0].given if norms else call.given

    def after(call: Call) -> list[nn.Module]:
        norms = (each.module for each in others if each.given is call.result)
        return [each for each in norms if not isinstance(each, nn.Dropout)]

    out, down = (_linear_calls(call.module, calls)[-1] for call in with_parts)
    project, head_norms, options, turn = _projection(attention, out.module, config)
    heads, d_head = project(attention.given, None)[0].shape[2:]
    is_parallel = before(mlp)[1] is calls[layer].given
    widths = down.result.shape[-1], down.given.shape[-1]
    shape = Shape(config.num_hidden_layers, heads, d_head, *widths, 0, is_parallel)
    hidden = _with(mlp.module, {down.module: nn.Identity(), **_fused(mlp.module, calls)})
    found = Layer(
        shape=shape,
        norm=_chain(before(attention)[0]),
        project=project,
        out=out.module,
        neurons=_chain([*before(mlp)[0], hidden]),
        down=_chain([down.module, *after(mlp)]),
        scale=options.get("scaling") or d_head**-0.5,
        quarter_turn=turn,
        head_norms=head_norms,
        out_norm=_chain(after(attention)) if after(attention) else None,
        softcap=options.get("softcap"),
    )
    return found, options["sliding_window"] or 0 if "sliding_window" in options else None


def _linear_calls(parent: nn.Module, calls: Calls) -> list[Call]:
    return [call for call in _children(parent, calls) if isinstance(call.module, nn.Linear)]


def _projection(
    attention: Call, out: nn.Module, config: Any
) -> tuple[Callable[[Tensor, Tensor | None], QKV], dict[str, Map], dict[str, Any], Tensor | None]:
    """The attention module, made to stop before it norms or rotates its queries and keys."""
    module, angles = attention.module, attention.options.get("position_embeddings")
    per_head = (getattr(module, "head_dim", None),)
    norms = {hook: getattr(module, f"{hook}_norm", None) for hook in "qk"}
    head_norms: Any = {h: n for h, n in norms.items() if n and n.weight.shape == per_head}
    twin = _with(module, dict.fromkeys([out, *head_norms.values()], nn.Identity()))
    twin.config = copy.copy(config)
    twin.config._attn_implementation_internal = "evtype"
    unturned = {}
    if angles is not None:
        unturned["position_embeddings"] = torch.ones_like(angles[0][:1, :1]), 0 * angles[1][:1, :1]

    def project(normed: Tensor, keep: Tensor | None) -> QKV:
        q, k, v = (x.transpose(1, 2) for x in twin(normed, attention_mask=None, **unturned)[1][:3])
        return q if keep is None else q[:, keep], k, v

    handed = twin(attention.given, attention_mask=None, **unturned)[1]
    if not isinstance(handed, tuple):
        raise Unfit("its attention does not go through transformers' attention interface")
    turn = None
    if angles is not None:
        turned, d_head = angles[0].shape[-1], handed[0].shape[-1]
        turn = sys.modules[type(module).__module__].rotate_half(torch.eye(turned).to(handed[0]))
        turn = nn.functional.pad(turn, (0, d_head - turned) * 2)
    return project, head_norms, handed[3], turn


def _fused(mlp: nn.Module, calls: Calls) -> dict[nn.Module, nn.Module]:
    """On a CPU the tanh form of GELU takes a quarter of a layer's time, unless it is fused."""
    for gelu in _children(mlp, calls):
        for before in _linear_calls(mlp, calls):
            if type(gelu.module).__name__ in TANH_GELUS and gelu.given is before.result:
                layer: Any = before.module
                both = partial(frozen_linear, weight=layer.weight, bias=layer.bias, gelu=True)
                return {layer: _doing(layer, both), gelu.module: nn.Identity()}
    return {}


def _check(network: Network, tokens: Tensor, expected: Tensor) -> None:
    tree = grow_tree(PROBE_LENGTH - 1, 1, 1, ())
    x = network.embed(tokens, tree)
    for layer, where in zip(network.layers, network.place(tree), strict=True):
        x, _ = layer.forward(x, where)
    error = (network.unembed(x) - expected).square().mean().sqrt() / expected.float().std()
    rounding = 1e-4 if x.dtype.itemsize > 2 else 16 * torch.finfo(x.dtype).eps
    if not error <= rounding or len({layer.shape for layer in network.layers}) > 1:
        raise Unfit("taken apart into attention and MLPs, it does not give its own logits")
