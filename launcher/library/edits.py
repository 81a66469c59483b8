"""Checks a change to a model that comes through the API.

Such a change must not be able to write a file, run a program or show a secret. Each llama.cpp
build brings new flags, so those that are allowed are listed, and all others are refused.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launcher.config import flags, scalars
from launcher.config.problems import nearest, suggest
from launcher.errors import ApiError, bad_field
from launcher.llama import arguments

KEYS = ("context", "flags", "ttl", "backend", "aliases")
_HARMLESS = """
    -c --ctx-size -n --predict --n-predict -b --batch-size -ub --ubatch-size --keep -np --parallel
    -t --threads -tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --poll --numa
    --swa-full -fa --flash-attn -kvo --kv-offload -nkvo --no-kv-offload -kvu --kv-unified -no-kvu
    --no-kv-unified --kv-unified-per-slot -ctk --cache-type-k -ctv --cache-type-v -cram --cache-ram
    --cache-reuse --cache-prompt --no-cache-prompt -ctxcp --ctx-checkpoints --swa-checkpoints
    -cpent --checkpoint-every-n-tokens -cms --checkpoint-min-step --context-shift
    --no-context-shift -cb --cont-batching -nocb --no-cont-batching -sps --slot-prompt-similarity
    --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx
    --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast --override-kv
    --mlock --mmap --no-mmap -dio --direct-io -ndio --no-direct-io -lm --load-mode --repack -nr
    --no-repack --no-host --op-offload --no-op-offload --check-tensors --warmup --no-warmup
    -dev --device -ngl --gpu-layers --n-gpu-layers -sm --split-mode -ts --tensor-split -mg
    --main-gpu -ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -fit
    --fit -fitt --fit-target -fitc --fit-ctx
    -s --seed --samplers --sampler-seq --sampling-seq --temp --temperature --top-k --top-p --min-p
    --top-nsigma --top-n-sigma --typical --typical-p --xtc-probability --xtc-threshold
    --repeat-last-n --repeat-penalty --presence-penalty --frequency-penalty --dry-multiplier
    --dry-base --dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker --adaptive-target
    --adaptive-decay --dynatemp-range --dynatemp-exp --mirostat --mirostat-lr --mirostat-ent -l
    --logit-bias --ignore-eos -bs --backend-sampling -r --reverse-prompt -sp --special
    --jinja --no-jinja --chat-template --chat-template-kwargs -rea --reasoning --reasoning-format
    --reasoning-effort --reasoning-budget --reasoning-budget-message --reasoning-preserve
    --no-reasoning-preserve --prefill-assistant --no-prefill-assistant --spm-infill
    --embedding --embeddings --rerank --reranking --pooling --embd-normalize
    --no-mmproj --mmproj-offload --no-mmproj-offload --image-min-tokens --image-max-tokens
    --spec-type --spec-default --spec-draft-n-max --spec-draft-n-min --spec-draft-p-min --draft-max
    --draft-min --draft-p-min -ngld --spec-draft-ngl --gpu-layers-draft -devd --device-draft -ctkd
    -ctvd --spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match
    --metrics --no-slots --no-ui --no-webui --perf --no-perf -to --timeout --threads-http
    --sleep-idle-seconds -v --verbose -lv --verbosity --log-verbosity
"""
# These read a file, whose name must show that it is of the right kind.
_READERS = {
    **dict.fromkeys(("-mm", "--mmproj", "--lora", "--control-vector"), ".gguf"),
    **dict.fromkeys(("-md", "--model-draft", "--spec-draft-model"), ".gguf"),
    "--chat-template-file": ".jinja",
}
_ALLOWED = {*_HARMLESS.split(), *_READERS}
_MAY_BE_A_FLAG = re.compile(r"-[^\d.]")
# The launcher looks inside a value for the flags of `sh -c '...'`, and would act on one.
_FLAG_IN_A_VALUE = re.compile(r"""[\s'";]--?[a-zA-Z]""")


def applied(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a model's keys after the changes. An empty value restores a key's default."""
    changed = dict(keys)
    for key, value in changes.items():
        if key not in KEYS:
            hint = suggest(key, KEYS, f"only {', '.join(KEYS)} can be")
            raise ApiError(400, "bad_request", f"{key[:100]!r} cannot be set; {hint}", param=key)
        if value not in (None, "", []):
            changed[key] = _value(key, value)
        elif key == "context":
            changed[key] = "auto"
        else:
            changed.pop(key, None)
    return changed


def check_copy(keys: Mapping[str, Any]) -> None:
    """The owner may have edited a model's file, and added what the API must not set."""
    if others := keys.keys() - {*KEYS, "model", "hf", "mmproj", "kind"}:
        raise ApiError(400, "bad_request", f"a model with {min(others)!r} cannot be copied")
    _value("flags", keys.get("flags", []))


def _value(key: str, value: Any) -> Any:
    if key == "flags":
        try:
            words = flags.to_arguments(value)
        except ValueError as error:
            raise bad_field(key, str(error)) from None
        if complaint := next(_unsafe(words), None):
            raise bad_field(key, complaint)
        return words
    if key == "aliases" and isinstance(value, str):
        return [name for it in value.split(",") if (name := it.strip())]
    number = scalars.as_number(value) if key in ("context", "ttl") else None
    return value if number is None else int(number) if number % 1 == 0 else float(number)


def _unsafe(words: Sequence[str]) -> Iterator[str]:
    """Looks at every word that could be a flag, since only the build knows which take a value."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        flag = arguments.spelled(word)
        if "${" in word:
            yield "macros and variables work only in the config's own files"
        elif flag in _READERS and not all(
            it.endswith(_READERS[flag]) for it in following.split(",")
        ):
            yield f"{flag} can only name a {_READERS[flag]} file here"
        elif _FLAG_IN_A_VALUE.search(word):
            yield "a value cannot hold what looks like a flag"
        elif _MAY_BE_A_FLAG.match(word) and flag not in _ALLOWED:
            close = nearest(flag.partition("=")[0], _ALLOWED)
            hint = f"Did you mean {close}? " if close else ""
            yield (
                f"{word.partition('=')[0][:100]} is not among the flags that are known to write no "
                f"file and run no program. {hint}Any other can go in the config"
            )
