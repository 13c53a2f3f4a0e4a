"""The whole export: trace, quantize, judge, write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from safestep.export import summary
from safestep.export.evaluation import CLEAN, RISK, Disturbance, Testbed, summarise
from safestep.export.gate import FALLBACK_RISK, Judgement, judge
from safestep.export.options import ExportOptions
from safestep.export.origins import remember_environment
from safestep.export.parity import check_parity, extreme_observations
from safestep.export.policy_file import seal
from safestep.export.precision import RULE, Variant, choose, measure_variants, precision_notes, precision_table
from safestep.export.source import Source, load_source
from safestep.export.tracing import trace
from safestep.runtime.errors import InputError, SafestepError
from safestep.runtime.files import write_atomically
from safestep.runtime.manifest import Evidence, Manifest, Verdict
from safestep.runtime.policy import Policy
from safestep.runtime.settings import build
from safestep.sim.interface import Purpose, random_stream

_STRESSES = (CLEAN, Disturbance(0.05), Disturbance(0.0, (1, 1)), Disturbance(0.05, (1, 1)))
_STRESS_EPISODES = 200


class Release(NamedTuple):
    verdict: Verdict
    path: Path  # where the file went: to `out` only if it passed or was not judged
    manifest: Manifest


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """At these sizes, more threads only spin against the simulator's."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_torch_thread()
def export_policy(
    run: str | os.PathLike[str], out: str | os.PathLike[str], options: ExportOptions | None = None
) -> Release:
    """Export a run, printing what is found. A file that does not pass is a result, not an error."""
    out, options = Path(out), build(ExportOptions, msgspec.structs.asdict(options or ExportOptions()), "the options")
    _check_destinations(out, options)
    source = load_source(Path(run), options)
    for destination in filter(None, [out, options.html]):  # now, so that a bad path does not cost the gate's time
        (folder := Path(destination).parent).mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write in {folder}")

    variants, notes = _measure(source)
    precision = choose(variants) if options.precision == "auto" else options.precision
    notes.append(_explain_choice(precision, variants, options))
    print(summary.as_text(precision_table(variants)), "", *notes, "", sep="\n", flush=True)

    judgement, remarks = _judge(source, variants, precision, options)
    content = seal(variants[judgement.manifest.precision].model, judgement.manifest)
    policy = Policy.from_bytes(content, "the exported file")
    manifest = policy.manifest
    path = out if manifest.verdict in ("pass", "unverified") else out.with_suffix(".rejected.onnx")
    write_atomically(path, content)
    remember_environment(manifest, source.testbed.env_id)
    for evidence in summary.all_evidence(manifest):
        print(summary.evidence_text(evidence, manifest.constraints), end="\n\n", flush=True)

    stress = summary.stress_table(_stress(policy, source.testbed, options.episodes) if options.stress else [])
    if stress:
        print(summary.as_text(stress), end="\n\n")
    print(f"Verdict: {manifest.verdict}", *remarks, sep="\n")
    print(f"Wrote {path}." if path == out else f"Kept the rejected file as {path}, and did not write {out}.")
    if options.html:
        from safestep.export.page import write_page  # plotting is slow to import

        costs = judgement.trial.episodes.costs if judgement.trial else None
        tables = {"precisions": precision_table(variants), "stress": stress}
        write_page(Path(options.html), manifest, costs, name=path.name, remarks=remarks, notes=notes, **tables)
        print(f"Wrote {options.html}.")
    return Release(manifest.verdict, path, manifest)


def _check_destinations(out: Path, options: ExportOptions) -> None:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"--out must name a file that ends in .onnx, not {out}")
    if options.html and (Path(options.html).suffix.lower() not in (".html", ".htm") or Path(options.html).is_dir()):
        raise InputError(f"--html must name a file that ends in .html, not {options.html}")
    if not options.gate and _has_passed(out):
        raise InputError(f"{out} passed the gate, and an unverified file does not replace it: choose another --out")


def _has_passed(path: Path) -> bool:
    try:
        return Policy.load(path).manifest.verdict == "pass"
    except SafestepError:
        return False


def _measure(source: Source) -> tuple[dict[str, Variant], list[str]]:
    actor, manifest, _, ordinary = source
    traced = trace(actor, len(manifest.observations), len(manifest.actions))
    extreme = extreme_observations(actor, manifest)
    variants = measure_variants(traced, actor, manifest, ordinary, extreme)
    error = check_parity(variants["fp32"].policy, actor, np.concatenate([ordinary, extreme]))
    meaning = "choices that differ from torch's" if manifest.discrete else "against torch, as a share of the range"
    parity = f"fp32 matches torch to {error:.1g} on {len(ordinary)} ordinary and {len(extreme)} extreme observations."
    return variants, [f"Errors are {meaning}. {parity}", *precision_notes(variants)]


def _explain_choice(precision: str, variants: dict[str, Variant], options: ExportOptions) -> str:
    if options.precision == "auto":
        return f"Chose {precision}: {RULE}"
    return f"Using {precision}, as asked{'' if variants[precision].accurate else ', though auto finds it inaccurate'}."


def _judge(
    source: Source, variants: dict[str, Variant], precision: str, options: ExportOptions
) -> tuple[Judgement, list[str]]:
    """The judgement of the file to write, and what the user should know about it."""
    policy, draft = variants[precision].policy, source.manifest
    if not options.gate:
        remark = "No episode was judged. A robot runs this file only with --allow-unverified, and stops at the limit."
        return Judgement(policy.manifest, [], None), [remark]
    disturbance = Disturbance(
        draft.sensor_noise if options.sensor_noise is None else options.sensor_noise,
        options.action_delay_steps or draft.action_delay_steps,
    )
    has_fallback = options.precision == "auto" and precision != "fp32"
    first = judge(policy, source.testbed, options.episodes, disturbance, RISK - FALLBACK_RISK * has_fallback)
    if first.manifest.verdict == "pass" or not has_fallback:
        return first, _remarks(first)
    second = judge(variants["fp32"].policy, source.testbed, options.episodes, disturbance, FALLBACK_RISK)
    if second.manifest.verdict == "pass":
        reason = f"fp32 ships because {precision} did not pass ({first.manifest.verdict})."
        return second, [reason, *_remarks(second)]
    return first, [*_remarks(first), f"fp32 did not pass either ({second.manifest.verdict})."]


def _remarks(judgement: Judgement) -> list[str]:
    remarks, manifest = [objection.text for objection in judgement.objections], judgement.manifest
    if not remarks and manifest.min_return is None:
        remarks.append("A robot that stands still or falls at once also keeps its limit: --min-return rules that out.")
    return remarks


def _stress(policy: Policy, testbed: Testbed, episodes: int) -> list[Evidence]:
    results = []
    for disturbance in _STRESSES:
        label, rng = f"stress, {summary.describe_disturbance(*disturbance)}", random_stream(Purpose.EVALUATION)
        trial = testbed.run(policy, min(episodes, _STRESS_EPISODES), rng, disturbance, label)
        results.append(summarise(trial, policy.manifest))
    return results
